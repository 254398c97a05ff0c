"""What the steps of one sync or audit share."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from http import HTTPStatus
from typing import Protocol, TypeVar

from crmferry import runtime, tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.schema import Table
from crmferry.errors import RefusedError, ScopeError, UnavailableError
from crmferry.hubspot.account import identify
from crmferry.hubspot.client import Client
from crmferry.runtime import Progress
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
    skipped: dict[str, Skipped] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    progress: Progress = field(default_factory=lambda: runtime.current().progress)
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

    def is_out(self, name: str) -> bool:
        return name in self.skipped or name in self.failed

    def refuse(self, name: str, error: RefusedError, scopes: Iterable[str] = ()) -> None:
        """Leave a table as it is, because HubSpot will not let this key read it."""
        if name in self.named or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            self.failed[name] = str(error)
            return
        missing = error.scopes if isinstance(error, ScopeError) else scopes
        self.skipped[name] = Skipped(
            reason=str(error), scopes=list(missing), in_copy=name in self.store.state.tables
        )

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
                self.failed[table.name] = str(error)
            except UnavailableError as error:
                await identify(self.client)  # if HubSpot is down altogether, this ends the run
                self.failed[table.name] = str(error)
            finally:
                self.progress.finish(table.name)
            if isinstance(table, Records) and self.is_out(table.name):
                if isinstance(table, Fed):
                    self._follow_out(table.fed.name, table.name)
                for links in self.links:
                    if links.source is table:
                        self._follow_out(links.name, table.name)

        await tasks.for_each(tables, guarded, self.workers)

    def _follow_out(self, name: str, cause: str) -> None:
        if cause in self.skipped and name not in self.named:
            self.skipped[name] = self.skipped[cause]
        else:
            self.failed[name] = self.failed.get(cause) or self.skipped[cause].reason
