"""An object's records, in the order of their ids."""

import asyncio
from dataclasses import replace

from crmferry.catalog.schema import ID
from crmferry.errors import RefusedError, UnavailableError
from crmferry.exporting.plan import Sort
from crmferry.exporting.pushdown import query_for
from crmferry.exporting.readers.reading import Reading
from crmferry.hubspot import records
from crmferry.hubspot.client import Client
from crmferry.hubspot.records import PAGE, SEARCH_DEPTH
from crmferry.hubspot.types import ObjectType
from crmferry.reading.batches import Page, Shape
from crmferry.reading.scan import Scan, within
from crmferry.reading.spans import END, Span

_READ_SERIALLY = 10 * PAGE


async def read_records(reading: Reading, object_type: ObjectType) -> None:
    plan, limit, client = reading.plan, reading.limit, reading.catalog.client
    shape = Shape(plan.fetched)
    scan = reading.scan(object_type, shape, query_for(object_type, plan.conditions, plan.search))
    began, sorts = False, plan.sort == Sort(ID, descending=False)

    async def consume(pages: list[Page]) -> None:
        nonlocal began
        began = True
        reading.advance(pages)
        rows = await asyncio.to_thread(shape.typed, pages)
        await reading.deliver(rows.sort_by(ID.name) if sorts else rows)

    if limit and not (plan.conditions or plan.search):
        scan = replace(scan, page_size=min(scan.page_size, limit))
    try:
        if limit and limit > _READ_SERIALLY and (end := await _id_after(client, scan, limit)):
            await reading.read(replace(scan, spans=[Span(0, end)], serial=False), consume, sorts=sorts)
            if end == END:
                return
            scan = replace(scan, spans=[Span(end, END)])
        await reading.read(scan, consume, sorts=sorts)
    except RefusedError as error:
        if began or scan.query is None or error.status != 400:
            raise
        # Search will not take this filter, so everything is read and the filter applied here.
        await reading.read(reading.scan(object_type, shape), consume, sorts=sorts)


async def _id_after(client: Client, scan: Scan, count: int) -> int | None:
    """Where the first so many records end, so that they can be read in parallel and no more. None if search fails."""
    end = 0
    for passed in range(0, count, SEARCH_DEPTH):
        rank = min(SEARCH_DEPTH, count - passed)
        query = within(Span(end, END), scan.query)
        try:
            found = await records.search(client, scan.type, query, limit=1, offset=rank - 1)
        except (RefusedError, UnavailableError):
            return None
        if not found.results:
            return END
        end = found.results[0].id + 1
    return end
