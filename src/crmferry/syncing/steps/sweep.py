"""Step three of following: rechecks what no date marks, such as links and computed values, stalest first."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import timedelta
from functools import partial

from crmferry.hubspot.associations import BATCH
from crmferry.hubspot.quota import SMALLEST_DAILY_QUOTA, Quota
from crmferry.hubspot.records import PAGE
from crmferry.reading import spans
from crmferry.reading.batches import Page, Shape
from crmferry.reading.links import LinkPage
from crmferry.reading.scan import Doubts, Scan
from crmferry.reading.spans import Span
from crmferry.syncing.copy.children import Children
from crmferry.syncing.copy.links import Links, LinksRead
from crmferry.syncing.copy.records import Records, in_spans
from crmferry.syncing.run import Run
from crmferry.syncing.state import Allowance, Checked
from crmferry.syncing.steps.changes import scan_query
from crmferry.syncing.steps.children import read_parents, stale_parents
from crmferry.syncing.steps.links import reread_due_links, scan_links, targets
from crmferry.syncing.steps.reread import rereading, scan_and_queue

_SHARE_OF_QUOTA = 1 / 20
_REFILL = timedelta(days=1)
_SLICE = 5 * PAGE
_EARLY = 10 * PAGE


def full_allowance(quota: Quota) -> float:
    return (quota.daily or SMALLEST_DAILY_QUOTA) * _SHARE_OF_QUOTA


def _allowance_left(run: Run) -> float:
    """The calls that sweeps may still make. The allowance starts full, and refills in a day."""
    copy, full = run.store.state.copy, full_allowance(run.client.quota)
    refilled = full * max(0, (run.started - copy.allowance.at) / _REFILL)
    copy.allowance = Allowance(max(0, copy.allowance.spent - refilled), run.started)
    return full - copy.allowance.spent


def sweep_early(run: Run, records: int, *, however_large: bool = False) -> bool:
    """Whether to sweep a table at once, and pay for it here. For a small one, that beats queueing for searches."""
    calls, left = math.ceil(records / PAGE), _allowance_left(run)
    cheap = records <= _EARLY and left >= full_allowance(run.client.quota) / 2
    if not (cheap or (however_large and calls <= left)):
        return False
    run.store.state.copy.allowance.spent += calls
    return True


Swept = Records | Links | Children


async def sweep(run: Run, *, full: bool) -> None:
    ranges, lists = await _plan(run, math.inf if full else _allowance_left(run))
    counted = run.client.calls

    async def sweep_table(table: Swept) -> None:
        nonlocal counted
        try:
            if isinstance(table, Children):
                await read_parents(run, table, lists[table], sweeping=True)
            elif isinstance(table, Records):
                await sweep_records(run, table, ranges[table])
            else:
                await _sweep_links(run, table, ranges[table])
        finally:
            run.store.state.copy.allowance.spent += 0 if full else run.client.calls - counted
            counted = run.client.calls

    tables: list[Swept] = [*lists, *ranges]
    await run.for_each(tables, sweep_table)
    await reread_due_links(run)


async def _plan(
    run: Run, calls: float
) -> tuple[dict[Records | Links, list[Checked]], dict[Children, dict[str, float]]]:
    """The stalest id ranges and lists of all tables that these calls can pay for. Each list comes with its calls."""
    ranges: defaultdict[Records | Links, list[Checked]] = defaultdict(list)
    lists: defaultdict[Children, dict[str, float]] = defaultdict(dict)

    async def take_list(table: Children, id_: str, needed: float) -> float:
        lists[table][id_] = min(calls, needed + 1) if calls < math.inf else calls
        return needed

    async def take_range(table: Records | Links, part: Checked) -> float:
        source = table if isinstance(table, Records) else table.source
        held = await run.writer.ask(source.count, in_spans([part.span]))
        # So many records are checked for so many calls.
        size, cost = PAGE, 1
        if isinstance(table, Links):
            size, cost = BATCH, (len(await targets(run, table)) if held else 0)
        needed = max(1, math.ceil(held / size)) * cost
        if needed <= calls:
            ranges[table].append(part)
        elif affordable := int(calls // cost) * size:
            ids = await run.writer.ask(source.ids, in_spans([part.span]), limit=affordable)
            ranges[table].append(Checked(Span(part.span.lo, ids[-1] + 1), part.at))
        return needed

    tables: list[Records | Links] = [*run.records, *run.links]
    stale = [
        (part.at, partial(take_range, table, part))
        for table in tables
        for part in table.state.checked
        if part.at < run.started and not run.is_out(table.name)
    ]
    for children in run.children:
        if not run.is_out(children.name):
            for at, id_, needed in await stale_parents(run, children, calls):
                stale.append((at, partial(take_list, children, id_, needed)))
    for _, take in sorted(stale, key=lambda each: each[0]):
        if calls < 1:
            break
        calls -= await take()
    return ranges, lists


async def sliced(run: Run, table: Records, ranges: Iterable[Span]) -> tuple[list[Span], bool]:
    """The ranges, cut at the copy's own ids so that all readers can begin at once; and whether it had enough."""
    slices: list[Span] = []
    held = 0
    for span in ranges:
        ids = await run.writer.ask(table.ids, in_spans([span]))
        slices += spans.cut(span, ids[_SLICE - 1 : -1 : _SLICE])
        held += len(ids)
    run.progress.expect(table.name, held)
    return slices, held > _SLICE


async def sweep_records(run: Run, table: Records, parts: Sequence[Checked]) -> None:
    """List the ranges with their dates and computed values. A difference queues the whole record."""
    state, marker = table.state, run.markers.get(table.name)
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

    scan = Scan(table.type, shape, slices, scan_query(table), presliced=are_small)
    doubts = await rereading(run, table, scan_and_queue(run, table, scan, emit))
    if not state.loaded:  # it was read through search, so no count follows that could mend it
        run.doubt(table, Doubts(unnamed=doubts.unnamed))


async def _sweep_links(run: Run, table: Links, parts: Sequence[Checked]) -> None:
    async def emit(span: Span, page: LinkPage) -> None:
        await run.writer.put(table.apply, LinksRead(page))
        table.state.mark_checked(span, run.started)

    await scan_links(run, table, [part.span for part in parts], emit)
