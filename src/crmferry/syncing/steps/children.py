"""Lists' members and forms' submissions, one parent at a time."""

import contextlib
import math
from collections.abc import Iterable
from datetime import datetime, timedelta

from crmferry import tasks
from crmferry.catalog.values import EPOCH
from crmferry.errors import RefusedError, ScopeError
from crmferry.hubspot.lists import MEMBERS_PAGE
from crmferry.reading.children import MEMBERS
from crmferry.reading.search_values import INDEX_LAG
from crmferry.spans import EVERYTHING
from crmferry.syncing.copy.children import Children
from crmferry.syncing.run import Run
from crmferry.syncing.state import Parent

# While polling, a form that has been quiet for a day is read hourly, since there can be hundreds.
_QUIET, _QUIET_INTERVAL = timedelta(days=1), timedelta(hours=1)
_FRONT_OF_QUEUE = EPOCH - timedelta(days=1)  # before even what has never been checked


async def follow_children(run: Run, table: Children, *, whole: bool, only_new: bool, polling: bool) -> None:
    """Read the parents that are new, and forms as far back as needed. Lists that are known wait for the sweep."""
    table.sizes = await table.family.parents(run.catalog)
    known = table.state.parents
    if gone := known.keys() - table.sizes.keys():
        await run.writer.put(run.store.mend, await run.writer.ask(table.orphans))
        for parent in gone:
            del known[parent]

    def is_due(parent: Parent) -> bool:
        if parent.read == EPOCH or whole:
            return True
        resting = (
            polling and run.started - parent.busy > _QUIET and run.started - parent.read < _QUIET_INTERVAL
        )
        return not (only_new or resting or table.family is MEMBERS)

    due = [id_ for id_ in table.sizes if is_due(known.setdefault(id_, Parent()))]
    await read_parents(run, table, dict.fromkeys(due, math.inf), whole=whole)


def stale_lists(run: Run, table: Children, calls: float) -> Iterable[tuple[datetime, str, float]]:
    """For the sweep: each list's place in the queue, and the calls that it may take.

    One whose size has changed goes first, but those get only half of the calls, or busy lists would starve the rest.
    """
    urgent_calls = (calls + 1) // 2 if calls < math.inf else calls
    for id_, parent in sorted(table.state.parents.items(), key=lambda each: each[1].read):
        if table.family is MEMBERS and parent.read < run.started:
            size = table.sizes.get(id_)
            needed = max(1, math.ceil((size or 0) / MEMBERS_PAGE))
            if (parent.bookmark or size != parent.size) and urgent_calls >= 1:
                yield _FRONT_OF_QUEUE, id_, min(needed, urgent_calls)
                urgent_calls -= needed
            else:
                yield parent.read, id_, needed


async def read_parents(run: Run, table: Children, calls: dict[str, float], *, whole: bool = True) -> None:
    """Read each parent, in no more than so many calls."""
    state = table.state

    async def read(id_: str) -> None:
        parent, left = state.parents[id_], calls[id_]
        far_enough = None if whole or parent.read == EPOCH else parent.read - INDEX_LAG
        try:
            async with contextlib.aclosing(table.family.read(run.client, id_, parent.bookmark)) as stretches:
                async for stretch in stretches:
                    await run.writer.put(table.apply, stretch)
                    run.progress.advance(table.name, stretch.rows.num_rows)
                    parent.bookmark = stretch.bookmark
                    times = stretch.rows[table.family.dated.name].drop_null().to_pylist()
                    parent.busy = max([parent.busy, *times])
                    if far_enough and stretch.lo and stretch.lo <= far_enough:
                        break
                    if stretch.bookmark and (left := left - 1) <= 0:
                        return
        except RefusedError as error:
            if isinstance(error, ScopeError) and table.family is not MEMBERS:
                raise
            if parent.bookmark:  # the cursor may have expired
                parent.bookmark = None
                await read(id_)
                return
            run.warn(
                f"{table.name}: the rows of {table.family.table.columns[0].name} {id_} are left as they were. {error}"
            )
            if table.family is not MEMBERS:  # the next run must read as far back as this one would have
                return
        parent.read, parent.size = run.started, table.sizes.get(id_)

    await tasks.for_each(calls, read, run.client.connections)
    state.mark_read(EVERYTHING, min((parent.read for parent in state.parents.values()), default=run.started))
