"""What the steps of one sync or audit share."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from http import HTTPStatus
from typing import Protocol, TypeVar

from crmferry import runtime, tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.schema import Table
from crmferry.destinations.base import BOOKKEEPING
from crmferry.errors import RefusedError, ScopeError, UnavailableError
from crmferry.hubspot.client import Client
from crmferry.reading.scan import Doubts
from crmferry.summaries.completeness import Completeness, State
from crmferry.summaries.progress import Tracker
from crmferry.summaries.sync import Skipped
from crmferry.syncing.copy.children import Children
from crmferry.syncing.copy.fed import Fed
from crmferry.syncing.copy.links import Links
from crmferry.syncing.copy.records import Records
from crmferry.syncing.copy.store import Store
from crmferry.syncing.writer import Writer

log = logging.getLogger(__name__)


class Named(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=Named)


@dataclass
class Run:
    catalog: Catalog
    writer: Writer
    store: Store
    started: datetime
    workers: int
    named: set[str] = field(default_factory=set)
    """The tables that were asked for by name, which fail the run if they cannot be read."""
    records: list[Records] = field(default_factory=list)
    links: list[Links] = field(default_factory=list)
    children: list[Children] = field(default_factory=list)
    lookups: list[Table] = field(default_factory=list)
    markers: dict[str, str] = field(default_factory=dict)
    starts: dict[str, datetime] = field(default_factory=dict)
    completeness: defaultdict[str, Completeness] = field(default_factory=lambda: defaultdict(Completeness))
    warnings: list[str] = field(default_factory=list)
    progress: Tracker = field(default_factory=lambda: runtime.current().progress)
    began: float = field(default_factory=lambda: asyncio.get_running_loop().time())

    @property
    def client(self) -> Client:
        return self.catalog.client

    @property
    def names(self) -> set[str]:
        tables: list[Named] = [*self.records, *self.links, *self.children, *self.lookups]
        fed = {each.fed.name for each in self.records if isinstance(each, Fed)}
        return {table.name for table in tables} | fed

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            log.warning(message)

    @property
    def skipped(self) -> Mapping[str, Skipped]:
        return {
            name: Skipped(reason=each.reason, scopes=each.scopes, in_copy=name in self.store.state.tables)
            for name, each in self.completeness.items()
            if each.state in ("skipped", "unreadable")
        }

    @property
    def failed(self) -> Mapping[str, str]:
        return {name: each.reason for name, each in self.completeness.items() if each.state == "failed"}

    def is_out(self, name: str) -> bool:
        return name in self.completeness and self.completeness[name].abandoned

    def fail(self, name: str, reason: str) -> None:
        """Give up on a table. The others are finished, and then the run fails."""
        self.completeness[name].note("failed", reason)

    def skip(self, name: str, reason: str, scopes: Iterable[str] = ()) -> None:
        """Leave a table as it is, because the key or the account lacks it."""
        state: State = "unreadable" if name in self.store.state.tables else "skipped"
        self.completeness[name].note("failed" if name in self.named else state, reason, scopes)

    def fall_short(self, name: str, reason: str) -> None:
        """Go on with a table, although a part of it was not read. It will not count as fresh."""
        self.completeness[name].note("partial", reason)
        if not name.startswith(BOOKKEEPING):
            self.warn(f"{name}: {reason}")

    def doubt(self, table: Records, doubts: Doubts) -> None:
        for reason in doubts.reasons(table.type):
            self.fall_short(table.name, reason)

    def refuse(self, name: str, error: RefusedError) -> None:
        """Leave a table as it is, because HubSpot will not let this key read it."""
        if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            self.fail(name, str(error))
            return
        self.skip(name, str(error), error.scopes)
        if not error.withheld:
            self.completeness[name].note("unreadable", str(error))

    async def for_each(self, tables: Iterable[T], step: Callable[[T], Awaitable[object]]) -> None:
        """Take each table through a step, a few at once. One table's trouble does not stop the others."""

        async def guarded(table: T) -> None:
            if self.is_out(table.name):
                return
            try:
                await step(table)
            except ScopeError as error:
                self.refuse(table.name, error)
            except RefusedError as error:
                self.fail(table.name, str(error))
            except UnavailableError as error:
                await self.client.confirm()  # if HubSpot is down altogether, this ends the run
                self.fail(table.name, str(error))
            finally:
                self.progress.finish(table.name)
            if isinstance(table, Records):
                self._pass_on(table)

        await tasks.for_each(tables, guarded, self.workers)

    def read_through(self, source: Records) -> list[str]:
        """The tables that are read by way of these records."""
        fed = [source.fed.name] if isinstance(source, Fed) else []
        return fed + [links.name for links in self.links if links.source is source]

    def _pass_on(self, source: Records) -> None:
        """What is read by way of some records is no more complete than they are."""
        self.doubt(source, Doubts(sorted(source.unanswered)))
        found = self.completeness[source.name]
        for name in self.read_through(source):
            for reason in found.reasons:
                if found.state == "partial":
                    self.fall_short(name, reason)
                elif found.state == "failed":
                    self.fail(name, reason)
                else:
                    self.skip(name, reason, found.scopes)
