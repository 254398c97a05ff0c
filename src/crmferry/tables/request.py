"""What an export asks of a table, and the scan by which most tables answer."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa

from crmferry import runtime, tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.schema import Column
from crmferry.hubspot.records import SEARCH_PAGE, Query
from crmferry.hubspot.types import ObjectType
from crmferry.options.export import ReadOptions
from crmferry.reading import spans
from crmferry.reading.by_id import read_by_id
from crmferry.reading.filters import Condition, Search, Sort
from crmferry.reading.ordered import read_in_order
from crmferry.reading.pages import Page, Shape
from crmferry.reading.scan import Doubts, Scan
from crmferry.reading.spans import Span
from crmferry.reading.totals import Arrivals
from crmferry.summaries.completeness import Completeness

Deliver = Callable[[pa.Table], Awaitable[None]]
Consume = Callable[[list[Page]], Awaitable[None]]


@dataclass(frozen=True)
class ReadRequest:
    catalog: Catalog
    name: str
    options: ReadOptions
    columns: Sequence[Column]
    """The properties to read: those to give, and those to filter and sort by."""
    conditions: Sequence[Condition]
    search: Search | None
    sort: Sort | None
    limit: int | None
    """How many rows may be enough. None if all must be read, as for sorting."""
    deliver: Deliver
    warn: Callable[[str], None]
    completeness: Completeness = field(default_factory=Completeness)

    def may_pass(self, column: Column, value: str) -> bool:
        """Whether rows with this value are worth reading."""
        equal = (each.values for each in self.conditions if (each.column, each.operator) == (column, "="))
        return all(value.lower() in map(str.lower, values) for values in equal)

    def fall_short(self, reason: str) -> None:
        """Go on, although some rows were not read."""
        self.completeness.note("partial", reason)
        self.warn(reason)

    def scan(self, object_type: ObjectType, shape: Shape, query: Query | None = None) -> Scan:
        return Scan(
            object_type,
            shape,
            query=query,
            confirms=query is not None,
            serial=self.limit is not None,
            page_size=min(self.options.batch_size or SEARCH_PAGE, SEARCH_PAGE),
            on_total=partial(runtime.current().progress.expect, self.name),
        )

    async def read(self, scan: Scan, consume: Consume, *, sorts: bool = False) -> None:
        """Hand over a scan's pages in id order, and then any records that the list has left out.

        If the consumer `sorts` each batch, those records come with the batch that they belong in.
        """
        client, arrivals = self.catalog.client, Arrivals(self.catalog, scan.type, scan.page_size)
        checks, ids_a_call = scan.query is None, min(scan.shape.page_size, scan.page_size)

        async def unlisted(span: Span) -> AsyncIterator[Page]:
            found = await arrivals.unlisted(span)
            doubts = Doubts(unnamed=found.unnamed)
            for ids in tasks.chunks(found.ids, ids_a_call):
                answer = await read_by_id(client, scan.type, ids, scan.shape.names, scan.shape.history)
                doubts.unanswered = [*doubts.unanswered, *answer.unanswered]
                by_id = {record.id: record for record in answer.records}
                yield scan.shape.page([by_id[id_] for id_ in ids if id_ in by_id])
            self._doubt(scan, doubts)

        async def take(pages: list[Page]) -> None:
            for page in pages if checks else ():
                arrivals.add(page)
            if checks and sorts:
                for span in spans.joined(page.span for page in pages if page.span):
                    pages = [*pages, *[page async for page in unlisted(span)]]
            await consume(pages)

        [whole] = scan.spans
        self._doubt(scan, await read_in_order(scan, client, take))
        if checks and not sorts:
            async for page in unlisted(whole):
                await consume([page])

    def _doubt(self, scan: Scan, doubts: Doubts) -> None:
        for reason in doubts.reasons(scan.type):
            self.fall_short(reason)

    def advance(self, pages: Sequence[Page]) -> None:
        runtime.current().progress.advance(self.name, sum(len(page.ids) for page in pages))
