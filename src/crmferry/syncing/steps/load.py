"""The first load of an object table, and its resync."""

from functools import partial

from crmferry.catalog.values import EPOCH
from crmferry.reading.batches import Page
from crmferry.reading.scan import Scan
from crmferry.reading.spans import EVERYTHING
from crmferry.syncing.copy.fed import Fed
from crmferry.syncing.copy.records import Records
from crmferry.syncing.run import Run
from crmferry.syncing.steps.removals import spare_removed
from crmferry.syncing.steps.reread import reread_due, scan_and_queue


async def load(run: Run, table: Records) -> None:
    """Read whole every record in the ranges that the table is owed."""
    state, first_load = table.state, not table.state.loaded
    state.counted = EPOCH
    merged: set[int] = set()

    async def emit(page: Page) -> None:
        assert page.span is not None
        if not first_load:
            await spare_removed(run, table, page)
        await run.writer.put(table.load, page)
        merged.update(page.merged)
        if state.watermark is None:
            state.watermark = state.since = run.started
        state.mark_read(page.span, run.started)
        links = None if isinstance(table, Fed) else run.store.state.tables.get(table.type.links_table)
        if links and not state.owed:  # with all the records in, all their links are due
            links.owed = [EVERYTHING]
        run.progress.advance(table.name, len(page.ids))

    scan = Scan(
        table.type,
        table.shape,
        list(state.owed),
        # What search has yet to show of a first load, the next run's overlap and count pick up.
        may_lag=first_load and not table.shape.history,
        on_total=lambda total: run.progress.expect(table.name, total),
    )
    table.unconfirmed = (await scan_and_queue(run, table, scan, emit)).unconfirmed
    # Search may have shown a merged record after its survivor was written.
    if losers := merged.intersection(table.unconfirmed):
        await run.writer.commit(partial(table.queue, losers))
    await reread_due(run, table)
