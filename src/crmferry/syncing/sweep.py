"""The sweep rechecks what no date marks, such as links and computed values: stalest first, within an allowance."""

import math
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Generic, TypeVar

from crmferry.hubspot.quota import SMALLEST_DAILY_QUOTA, Quota
from crmferry.hubspot.records import PAGE
from crmferry.reading.spans import Span
from crmferry.syncing.copy.records import RecordsCopy, in_spans
from crmferry.syncing.copy.store import TableCopy
from crmferry.syncing.run import Run
from crmferry.syncing.state import Allowance, Checked

_SHARE_OF_QUOTA = 1 / 20
_REFILL = timedelta(days=1)
_EARLY = 10 * PAGE

T = TypeVar("T")


@dataclass(frozen=True)
class Stale(Generic[T]):
    """A part of a table that is due to be checked, such as a range of ids or one list."""

    at: datetime
    """Its place in the queue."""
    table: TableCopy
    afford: Callable[[float], Awaitable[tuple[T | None, float]]]
    """Gives as much of the part as so many calls pay for, and the calls that all of it needs."""
    check: Callable[[list[T]], Awaitable[None]]
    """Checks all the parts of the table that were taken."""


async def sweep(run: Run, find: Callable[[float], Awaitable[list[Stale[Any]]]], *, full: bool) -> None:
    """`find` is told how many calls there are to spend."""
    calls = math.inf if full else _allowance_left(run)
    parts: defaultdict[TableCopy, list[Any]] = defaultdict(list)
    checks = {}
    due = [each for each in await find(calls) if not run.report.is_out(each.table.name)]
    for stale in sorted(due, key=lambda each: each.at):
        if calls < 1:
            break
        part, needed = await stale.afford(calls)
        calls -= needed
        if part is not None:
            parts[stale.table].append(part)
            checks[stale.table] = stale.check
    counted = run.client.calls

    async def check(table: TableCopy) -> None:
        nonlocal counted
        try:
            await checks[table](parts[table])
        finally:
            run.store.state.copy.allowance.spent += 0 if full else run.client.calls - counted
            counted = run.client.calls

    await run.for_each(parts, check)


def stale_ranges(
    run: Run,
    table: TableCopy,
    source: RecordsCopy,
    check: Callable[[list[Checked]], Awaitable[None]],
    batch: int,
    calls_a_batch: Callable[[int], Awaitable[int]] | None = None,
) -> list[Stale[Checked]]:
    """The table's ranges of the `source`'s ids that this run has not checked.

    A `batch` of records takes one call, or what `calls_a_batch` says for a range that holds so many.
    """

    async def afford(part: Checked, calls: float) -> tuple[Checked | None, float]:
        held = await run.writer.ask(source.count, in_spans([part.span]))
        cost = await calls_a_batch(held) if calls_a_batch else 1
        needed = max(1, math.ceil(held / batch)) * cost
        if needed <= calls:
            return part, needed
        if affordable := int(calls // cost) * batch:
            ids = await run.writer.ask(source.ids, in_spans([part.span]), limit=affordable)
            return Checked(Span(part.span.lo, ids[-1] + 1), part.at), needed
        return None, needed

    due = (part for part in table.state.checked if part.at < run.started)
    return [Stale(part.at, table, partial(afford, part), check) for part in due]


def sweep_early(run: Run, records: int, *, however_large: bool = False) -> bool:
    """Whether to sweep a table at once, and pay for it here. For a small one, that beats queueing for searches."""
    calls, left = math.ceil(records / PAGE), _allowance_left(run)
    cheap = records <= _EARLY and left >= full_allowance(run.client.quota) / 2
    if not (cheap or (however_large and calls <= left)):
        return False
    run.store.state.copy.allowance.spent += calls
    return True


def full_allowance(quota: Quota) -> float:
    return (quota.daily or SMALLEST_DAILY_QUOTA) * _SHARE_OF_QUOTA


def _allowance_left(run: Run) -> float:
    """The calls that sweeps may still make. The allowance starts full, and refills in a day."""
    copy, full = run.store.state.copy, full_allowance(run.client.quota)
    refilled = full * max(0, (run.started - copy.allowance.at) / _REFILL)
    copy.allowance = Allowance(max(0, copy.allowance.spent - refilled), run.started)
    return full - copy.allowance.spent
