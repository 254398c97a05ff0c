"""One sync, from top to bottom: records, then links, then the sweep. Each step commits as it goes."""

import asyncio
import contextlib
import logging
from functools import partial

from crmferry import tasks
from crmferry.catalog.values import EPOCH
from crmferry.errors import RefusedError, UnavailableError
from crmferry.hubspot.records import PAGE
from crmferry.options.sync import SyncOptions
from crmferry.reading.links import confirm_empty
from crmferry.reading.spans import EVERYTHING
from crmferry.syncing.copy.records import Records
from crmferry.syncing.run import Run
from crmferry.syncing.state import Checked
from crmferry.syncing.steps import lookups
from crmferry.syncing.steps.changes import follow_changes, overlap_start
from crmferry.syncing.steps.children import follow_children
from crmferry.syncing.steps.count import count, count_in_hubspot, count_listed, due_for_a_count
from crmferry.syncing.steps.fill import fill
from crmferry.syncing.steps.links import load_links, reread_due_links
from crmferry.syncing.steps.load import load
from crmferry.syncing.steps.sweep import sweep, sweep_early, sweep_records

log = logging.getLogger(__name__)

SMALL_TABLE = 2 * PAGE
"""Listing this many records takes no more calls than the two searches of following them, and has no lag."""


async def bring_up_to_date(run: Run, options: SyncOptions, deadline: float | None) -> None:
    """`deadline` is when the sweep must yield to the next poll, on the event loop's clock."""
    await run.for_each(run.lookups, partial(lookups.refresh, run))
    await run.for_each(run.records, partial(_sync_records, run, options))
    only_new = options.mode == "initial"
    whole = not only_new and (options.mode == "resync" or options.sweep == "full")
    follow = partial(follow_children, run, whole=whole, only_new=only_new, polling=deadline is not None)
    await _note_types_with_records(run)
    if any(table.state.owed for table in run.links):  # the run's own types are about to be counted
        await confirm_empty(run.catalog, but={table.type for table in run.records})
    async with tasks.group() as group:
        # Counts wait for the search budget, which nothing else needs now.
        listed = await due_for_a_count(run, every=whole, spare=not only_new)
        group.create_task(run.for_each(listed, partial(count_listed, run)))
        await run.for_each(run.children, follow)
        await run.for_each(run.links, partial(load_links, run))
    if await _note_types_with_records(run):  # no link to them was asked for
        for table in run.links:
            table.state.owed = [EVERYTHING]
        await run.for_each(run.links, partial(load_links, run))
    await lookups.catch_up(run, polling=deadline is not None)
    await reread_due_links(run)
    if options.mode != "initial" and options.sweep != "off":
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await sweep(run, full=options.sweep == "full")


async def _note_types_with_records(run: Run) -> bool:
    """Returns whether any was thought to have none."""
    await run.writer.commit()
    found = False
    for table in run.records:
        known = (await run.catalog.access(table.type)).has_records
        if not known and len(await run.writer.ask(table.ids, limit=1)):
            run.catalog.saw_records(table.type)
            found = True
    return found


async def _sync_records(run: Run, options: SyncOptions, table: Records) -> None:
    state, mode = table.state, options.mode
    table.references.since = run.catalog.opened if run.lookups else None
    if mode == "incremental" and state.watermark is None:
        state.watermark = state.since = run.starts.get(table.type.table, run.started)
    resync = mode == "resync" or (run.markers.get(table.name) == "none" and mode != "initial")
    if resync and state.loaded and not state.owed:
        state.owed = [EVERYTHING]
    # A load that reads everything in this run leaves nothing to follow or to fill.
    loads = bool(state.owed) and (mode != "incremental" or resync or state.loaded)
    from_scratch = loads and state.owed == [EVERYTHING] and (state.watermark is None or state.loaded)
    if loads:
        await load(run, table)
    if from_scratch:
        state.watermark, state.unfilled = run.started, []
    if state.unfilled:
        await fill(run, table)
    if mode != "initial" and not from_scratch:
        await _follow(run, table, options.sweep != "off")
    for name in [table.name, *run.read_through(table)]:
        run.completeness[name].read_at(state.watermark or run.started)


async def _follow(run: Run, table: Records, sweeps: bool) -> None:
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
    state.watermark = began


async def _search_for_changes(run: Run, table: Records) -> None:
    horizon = overlap_start(table)
    async with tasks.group() as group:
        group.create_task(follow_changes(run, table))
        total = group.create_task(count_in_hubspot(run, table, horizon))
    await count(run, table, horizon, total.result())
