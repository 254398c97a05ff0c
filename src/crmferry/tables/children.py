"""Children: tables that are read one parent at a time, such as a list's members and a form's submissions."""

import asyncio
import contextlib
from abc import abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.schema import Column
from crmferry.errors import HubSpotError, RefusedError, UnavailableError
from crmferry.hubspot import lists
from crmferry.hubspot.types import ObjectType
from crmferry.summaries.completeness import Completeness
from crmferry.tables.definition import Definition
from crmferry.tables.request import ReadRequest

_MOST_OUTAGES = 20
Bookmark = tuple[str, int]
"""HubSpot's cursor, and the record id or the millisecond that it goes on from."""


@dataclass(frozen=True)
class Chunk:
    """All of one parent's rows from `lo` up to `hi` in its order, where None leaves a side open."""

    parent: str
    rows: pa.Table
    lo: Any
    hi: Any
    bookmark: Bookmark | None = None
    """Where to go on from, if that can be done in another run."""
    whole: bool = True
    """False if it is known to lack some rows."""

    @property
    def nbytes(self) -> int:
        return int(self.rows.nbytes) + 1000


Chunks = AsyncGenerator[Chunk, None]


class ShortfallError(HubSpotError):
    """HubSpot gave fewer of a parent's rows than it counts."""


class Children(Definition):
    """The table's first column is the parent's id."""

    kind = "events"
    optional = True
    parent: str
    """What a parent is called."""
    parents_key: str
    """What the catalog keeps the list of parents under."""
    order: Column
    """What a parent's rows are sorted by."""
    time: Column
    """When a row came to be."""
    page_size: int
    is_log: bool
    """A log gives its newest rows first and has no total, so it is followed by reading back to the last read.

    Other tables are counted, so a parent is read again when its size changes.
    """

    @abstractmethod
    async def parents(self, catalog: Catalog, completeness: Completeness) -> dict[str, int | None]:
        """Each parent's size, where HubSpot says."""

    @abstractmethod
    def chunks(self, catalog: Catalog, parent: str, bookmark: Bookmark | None) -> Chunks:
        """One parent's rows, from the start or from a bookmark."""

    async def never_serves(self, catalog: Catalog, parent: str, refusal: RefusedError) -> bool:
        return lists.is_never_served(refusal.body)

    async def sensitive_fields(self, catalog: Catalog, left_out: Callable[[ObjectType], bool]) -> set[str]:
        """The fields of its rows that hold sensitive properties of the types that are `left_out`."""
        return set()

    def redacted(self, rows: pa.Table, withheld: Collection[str]) -> pa.Table:
        """The rows without the columns and the fields that these patterns match."""
        return rows

    async def refusal(self, catalog: Catalog) -> RefusedError | None:
        return await catalog.refusal_of(self.parents(catalog, Completeness()))

    async def read(self, request: ReadRequest) -> None:
        """Parents are read side by side, so their rows come interleaved."""
        catalog, completeness, turn = request.catalog, request.completeness, asyncio.Lock()
        since = [
            each.values[0]
            for each in request.conditions
            if each.column == self.order and each.operator in (">", ">=")
        ]
        earliest = max(since) if since and self.is_log else None
        withheld = await self.sensitive_fields(catalog, lambda _: not request.options.sensitive)

        async def read(parent: str) -> None:
            async with contextlib.aclosing(self.chunks(catalog, parent, None)) as chunks:
                async for chunk in chunks:
                    async with turn:
                        await request.deliver(self.redacted(chunk.rows, withheld))
                    if earliest and chunk.lo and chunk.lo <= earliest:
                        return

        at_once = 1 if request.options.limit else catalog.client.connections
        may_pass = partial(request.may_pass, self.table.columns[0])
        parents = list(filter(may_pass, await self.parents(catalog, completeness)))
        never_served, unread = await self.for_each(catalog, parents, read, completeness, at_once)
        for parent in never_served:
            request.warn(self.skipping(parent))
        for reason in (*completeness.reasons, *unread.values()):
            request.fall_short(reason)

    def skipping(self, parent: str) -> str:
        return (
            f"HubSpot gives nobody the rows of {self.parent} {parent}, because of its kind, so it is skipped."
        )

    async def for_each(
        self,
        catalog: Catalog,
        parents: Iterable[str],
        read: Callable[[str], Awaitable[None]],
        completeness: Completeness,
        at_once: int,
    ) -> tuple[list[str], dict[str, str]]:
        """Take the parents through `read`. One parent's trouble does not stop the others.

        Gives the parents that HubSpot never serves, and for each that was not read whole, why.
        """
        never_served: list[str] = []
        unread: dict[str, HubSpotError] = {}
        outages: list[UnavailableError] = []

        async def guarded(parent: str) -> None:
            try:
                await read(parent)
            except (RefusedError, ShortfallError) as error:
                if isinstance(error, RefusedError) and await self.never_serves(catalog, parent, error):
                    never_served.append(parent)
                    completeness.pass_over(f"{self.parent} {parent}")
                else:
                    unread[parent] = error
            except UnavailableError as error:
                await catalog.client.confirm()  # if HubSpot is down altogether, this ends the run
                outages.append(error)
                if len(outages) > _MOST_OUTAGES:
                    raise

        await tasks.for_each(parents, guarded, at_once)
        if outages:
            raise outages[0]
        if unread:  # a parent that was deleted meanwhile has no rows to miss
            catalog.forget(self.parents_key)
            unread = {id_: unread[id_] for id_ in await self.parents(catalog, completeness) if id_ in unread}
        return never_served, {
            id_: f"The rows of {self.parent} {id_} were not all read. {error}"
            for id_, error in unread.items()
        }
