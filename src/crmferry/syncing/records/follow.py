"""Brings one table of records up to date: by loading it, or by finding what has changed."""

import contextlib
import logging
from collections.abc import Iterable, Sequence
from datetime import datetime, time
from functools import partial

from crmferry import tasks
from crmferry.catalog.schema import CREATED_AT, ID, UPDATED_AT, Type
from crmferry.catalog.values import EPOCH, to_milliseconds
from crmferry.destinations.base import Among, Where, Within
from crmferry.errors import RefusedError, UnavailableError
from crmferry.hubspot.records import INDEX_LAG, PAGE, Filter, Query
from crmferry.options.sync import SyncOptions
from crmferry.reading import spans
from crmferry.reading.pages import Page, Shape
from crmferry.reading.scan import Scan, overcounted
from crmferry.reading.spans import EVERYTHING, Span
from crmferry.syncing.copy.records import QUEUED_AT_ONCE, RecordsCopy, in_spans
from crmferry.syncing.records.count import count, count_in_hubspot
from crmferry.syncing.records.reread import reread_due, rereading, scan_and_queue, spare_removed
from crmferry.syncing.run import Run
from crmferry.syncing.state import Checked
from crmferry.syncing.sweep import sweep_early

log = logging.getLogger(__name__)

SMALL_TABLE = 2 * PAGE
"""Listing this many records takes no more calls than the two searches of following them, and has no lag."""

_GROUPS_A_SEARCH = 5
_MOST_SEARCHED = 25
_SLICE = 5 * PAGE


async def follow_records(run: Run, table: RecordsCopy, options: SyncOptions, start: datetime) -> None:
    """`start` is where an incremental table begins."""
    state, mode = table.state, options.mode
    if mode == "incremental":
        state.begin_at(start)
    resync = mode == "resync" or (table.marker == "none" and mode != "initial")
    if resync and state.loaded and not state.to_load:
        state.reload()
    # A load that reads everything in this run leaves nothing to follow or to fill.
    loads = bool(state.to_load) and (mode != "incremental" or resync or state.loaded)
    from_scratch = loads and state.to_load == [EVERYTHING] and (state.watermark is None or state.loaded)
    if loads:
        await _load(run, table)
    if from_scratch:
        state.mark_followed(run.started)
        state.mark_filled()
    if state.unfilled:
        await _fill(run, table)
    if mode != "initial" and not from_scratch:
        await _follow(run, table, options.sweep != "off")
    for name in [table.name, *table.dependents]:
        run.report.completeness[name].read_at(state.watermark or run.started)


async def _load(run: Run, table: RecordsCopy) -> None:
    """Read whole every record in the ranges that are yet to be loaded."""
    state, first_load = table.state, not table.state.loaded
    state.mark_counted(EPOCH)
    merged: set[int] = set()

    async def emit(page: Page) -> None:
        assert page.span is not None
        if not first_load:
            await spare_removed(run, table, page)
        await run.writer.put(table.load, page)
        merged.update(page.merged)
        state.begin_at(run.started)
        state.mark_read(page.span, run.started)
        links = run.store.state.tables.get(table.links_table) if table.links_table else None
        if links and not state.to_load:  # with all the records in, all their links are due
            links.reload()
        run.progress.advance(table.name, len(page.ids))

    scan = Scan(
        table.type,
        table.shape,
        list(state.to_load),
        # What search has yet to show of a first load, the next run's overlap and count pick up.
        may_lag=first_load and not table.shape.history,
        on_total=lambda total: run.progress.expect(table.name, total),
    )
    table.unconfirmed = (await scan_and_queue(run, table, scan, emit)).unconfirmed
    # Search may have shown a merged record after its survivor was written.
    if losers := merged.intersection(table.unconfirmed):
        await run.writer.commit(partial(table.queue, losers))
    await reread_due(run, table)


async def _fill(run: Run, table: RecordsCopy) -> None:
    """Reread the records that have a value in a new column: those that search finds, or else all."""
    new = [column.source for column in table.columns if column.property_name in table.state.unfilled]

    def queue_held(*where: Where) -> None:
        for ids in tasks.chunks(table.ids(*where), QUEUED_AT_ONCE):
            table.queue(ids)

    def queue_found(pages: list[Page]) -> None:
        queue_held(Among(ID, [id_ for page in pages for id_ in page.ids]))

    doubtful: list[Where] = []
    searchable = not table.state.rereads_all and all(each and each.searchable for each in new)
    if table.state.watermark and len(new) <= _MOST_SEARCHED and searchable:
        with contextlib.suppress(RefusedError):
            unnamed = 0
            for names in tasks.chunks(table.state.unfilled, _GROUPS_A_SEARCH):
                query = Query(tuple((Filter(name, "HAS_PROPERTY"),) for name in names))
                scan = Scan(table.type, Shape(), query=query, may_lag=True)
                unnamed += (await scan.run(run.client, partial(run.writer.put, queue_found))).unnamed
            # Search may not show yet a value that was set lately.
            doubtful = [] if unnamed else [Within(UPDATED_AT, [(_overlap_start(table), None)])]
    await run.writer.commit(partial(queue_held, *doubtful))
    table.state.mark_filled()
    await reread_due(run, table)


async def _follow(run: Run, table: RecordsCopy, sweeps: bool) -> None:
    state, began = table.state, run.client.now()
    size = await run.writer.ask(table.count)
    if not (state.loaded and (size <= SMALL_TABLE or (sweeps and sweep_early(run, size)))):
        try:
            await _search_for_changes(run, table)
            return
        except (RefusedError, UnavailableError) as error:
            await run.client.confirm()
            if not (state.loaded and sweeps and sweep_early(run, size, however_large=True)):
                raise
            log.info("%s is listed, since its changes could not be searched for. %s", table.name, error)
    await sweep_records(run, table, [Checked(EVERYTHING, state.oldest_check or EPOCH)])
    state.mark_followed(began)


async def _search_for_changes(run: Run, table: RecordsCopy) -> None:
    horizon = _overlap_start(table)
    async with tasks.group() as group:
        group.create_task(_queue_changes(run, table))
        total = group.create_task(count_in_hubspot(run, table, horizon))
    await count(run, table, horizon, total.result())


def _overlap_start(table: RecordsCopy) -> datetime:
    """Edits can reach search late, so each run looks back past where the last one began."""
    state = table.state
    assert state.watermark is not None
    assert state.since is not None
    start = state.watermark - INDEX_LAG
    return start if state.loaded else max(start, state.since)


async def _queue_changes(run: Run, table: RecordsCopy) -> None:
    began, start = run.client.now(), _overlap_start(table)
    groups = [(table.modified_since(start),)]
    markers = [column for column in table.columns if column.property_name == table.marker]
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
        run.report.fall_short(table.name, *overcounted(table.type, unnamed))
    else:
        table.state.mark_followed(began)


async def sweep_records(run: Run, table: RecordsCopy, parts: Sequence[Checked]) -> None:
    """List the ranges with their dates and computed values. A difference queues the whole record."""
    state, marker = table.state, table.marker
    shape = Shape([column for column in table.columns if column.computed or column.property_name == marker])
    # Values that tick with the clock are brought up to date once a day.
    tick = any(part.at.date() < run.started.date() for part in parts)
    compare = partial(table.compare, shape, complete=True, tick=tick)
    slices, are_small = await sliced(run, table, [part.span for part in parts])

    async def emit(page: Page) -> None:
        assert page.span is not None
        await run.writer.put(compare, page)
        state.mark_checked(page.span, run.started)
        run.progress.advance(table.name, len(page.ids))

    scan = Scan(table.type, shape, slices, table.scan_scope, presliced=are_small)
    doubts = await rereading(run, table, scan_and_queue(run, table, scan, emit))
    if not state.loaded:  # it was read through search, so no count follows that could mend it
        run.report.fall_short(table.name, *overcounted(table.type, doubts.unnamed))


async def sliced(run: Run, table: RecordsCopy, ranges: Iterable[Span]) -> tuple[list[Span], bool]:
    """The ranges, cut at the copy's own ids so that all readers can begin at once; and whether it had enough."""
    slices: list[Span] = []
    held = 0
    for span in ranges:
        ids = await run.writer.ask(table.ids, in_spans([span]))
        slices += spans.cut(span, ids[_SLICE - 1 : -1 : _SLICE])
        held += len(ids)
    run.progress.expect(table.name, held)
    return slices, held > _SLICE
