"""Step two of following: deletes and restores, which move no date but do change search's totals."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import datetime
from functools import partial

from crmferry import tasks
from crmferry.catalog.schema import CREATED_AT
from crmferry.catalog.values import to_milliseconds
from crmferry.destinations.base import Within
from crmferry.hubspot import records
from crmferry.hubspot.records import PAGE, SEARCH_DEPTH, SEARCH_PAGE, Filter, Query
from crmferry.reading.batches import Shape
from crmferry.reading.scan import Scan, within
from crmferry.spans import EVERYTHING, Span
from crmferry.syncing.copy import departures
from crmferry.syncing.copy.records import Records
from crmferry.syncing.run import Run
from crmferry.syncing.steps.changes import in_scope, scan_query
from crmferry.syncing.steps.reread import reread_due, rereading


async def _counted(run: Run, table: Records, horizon: datetime) -> Query:
    """The records created before the horizon, by when search has surely indexed them."""
    created = await run.catalog.created_property(table.type)
    return in_scope(table).where(Filter(created, "LT", to_milliseconds(horizon)))


async def count_in_hubspot(run: Run, table: Records, horizon: datetime) -> int:
    return await records.count(run.client, table.type, await _counted(run, table, horizon))


async def count(run: Run, table: Records, horizon: datetime, total: int) -> None:
    """Compare HubSpot's total with the copy's, and find the records that make them differ."""
    query, where = await _counted(run, table, horizon), [Within(CREATED_AT, [(None, horizon)]), *table.scope]
    agreed = total == await run.writer.ask(table.count, *where)
    # A restore and a delete cancel out in a count, so the likeliest restores are asked about by id.
    most = PAGE if agreed else 10 * PAGE
    if lately := await run.writer.ask(departures.restorable, run.store, table.name, most):
        await run.writer.commit(partial(table.queue, lately))
        await reread_due(run, table)
    if total == await run.writer.ask(table.count, *where) and total != SEARCH_DEPTH:
        return
    held = await run.writer.ask(table.ids, *where)
    suspects = await _narrow(run, table, query, held, EVERYTHING, total)
    scan = Scan(table.type, Shape(), suspects, scan_query(table), presliced=True)
    compare = partial(table.compare, Shape(), complete=True)
    if suspects:
        await rereading(run, table, scan.run(run.client, partial(run.writer.put, compare)))


async def _narrow(
    run: Run, table: Records, query: Query, held: Sequence[int], span: Span, total: int
) -> list[Span]:
    """The small ranges in which search's count is not the copy's. `held` has the copy's ids in the span."""
    capped = total == SEARCH_DEPTH
    if total == len(held) and not capped:
        return []
    if len(held) <= SEARCH_PAGE * (1 if capped else abs(total - len(held))):
        return [span]  # so many differ that listing is cheaper than halving
    middle = held[len(held) // 2 // PAGE * PAGE - 1] + 1
    low, high, rank = Span(span.lo, middle), Span(middle, span.hi), bisect_left(held, middle)
    below = await records.count(run.client, table.type, within(low, query))
    above = total - below
    if capped or below == SEARCH_DEPTH:
        above = await records.count(run.client, table.type, within(high, query))
    halves = await tasks.gather(
        [
            _narrow(run, table, query, held[:rank], low, below),
            _narrow(run, table, query, held[rank:], high, above),
        ]
    )
    return [suspect for half in halves for suspect in half]
