"""Step one of following: the records whose modified date has moved."""

from datetime import datetime, time
from functools import partial

from crmferry.catalog.schema import CREATED_AT, Type
from crmferry.catalog.values import to_milliseconds
from crmferry.destinations.base import Within
from crmferry.hubspot.records import Filter, Query
from crmferry.reading.batches import Page, Shape
from crmferry.reading.scan import Doubts, Scan
from crmferry.reading.search_values import INDEX_LAG
from crmferry.syncing.copy.records import Records
from crmferry.syncing.run import Run
from crmferry.syncing.steps.reread import rereading, scan_and_queue


def overlap_start(table: Records) -> datetime:
    """Edits can reach search late, so each run looks back past where the last one began."""
    state = table.state
    assert state.watermark is not None
    assert state.since is not None
    start = state.watermark - INDEX_LAG
    return start if state.loaded else max(start, state.since)


def modified_since(table: Records, start: datetime) -> Filter:
    return Filter(table.type.modified, "GTE", to_milliseconds(start))


def in_scope(table: Records) -> Query:
    """The records that the table answers for."""
    since = None if table.state.loaded else table.state.since
    return Query().where(modified_since(table, since)) if since else Query()


def scan_query(table: Records) -> Query | None:
    """`in_scope` for a scan, which can list a loaded table instead of searching it."""
    return None if table.state.loaded else in_scope(table)


async def follow_changes(run: Run, table: Records) -> None:
    began, start = run.client.now(), overlap_start(table)
    groups = [(modified_since(table, start),)]
    markers = [column for column in table.columns if column.property_name == run.markers.get(table.name)]
    for marker in markers:
        earliest = datetime.combine(start, time(), start.tzinfo) if marker.type == Type.DATE else start
        groups.append((Filter(marker.property_name, "GTE", to_milliseconds(earliest)),))
    shape = Shape(markers)
    compare = partial(table.compare, shape, complete=False)
    unseen = set(await run.writer.ask(table.ids, Within(CREATED_AT, [(start, None)])))

    async def emit(page: Page) -> None:
        unseen.difference_update(page.ids)
        if page.ids:
            await run.writer.put(compare, page)

    async def find() -> int:
        scan = Scan(table.type, shape, query=Query(tuple(groups)), may_lag=True)
        doubts = await scan_and_queue(run, table, scan, emit)
        if doubts.short and table.state.loaded:  # search counts changes that it does not return
            doubts = await scan_and_queue(run, table, Scan(table.type, shape, doubts.short), emit)
        # The count leaves out records this new. One that search did not return may have been deleted.
        if unseen:
            await run.writer.commit(partial(table.queue, unseen))
        return doubts.unnamed

    if unnamed := await rereading(run, table, find()):
        run.doubt(table, Doubts(unnamed=unnamed))
    else:
        table.state.watermark = began
