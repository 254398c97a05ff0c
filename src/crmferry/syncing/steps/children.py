"""Lists' members and forms' submissions, one parent at a time."""

import contextlib
import math
from datetime import datetime, timedelta
from functools import partial

from crmferry.catalog.values import EPOCH
from crmferry.errors import RefusedError
from crmferry.reading.children import MEMBERS
from crmferry.reading.search_values import INDEX_LAG
from crmferry.reading.spans import EVERYTHING
from crmferry.syncing.copy.children import Children
from crmferry.syncing.run import Run
from crmferry.syncing.state import Parent

# While polling, a form that has been quiet for a day is read hourly, since there can be hundreds.
_QUIET, _QUIET_INTERVAL = timedelta(days=1), timedelta(hours=1)
_FORMS_SWEPT = timedelta(days=1)
_ERASURES_AT_ONCE = 100_000
_FRONT_OF_QUEUE = EPOCH - timedelta(days=1)  # before even what has never been checked


async def follow_children(run: Run, table: Children, *, whole: bool, only_new: bool, polling: bool) -> None:
    """Read the parents that are new, and forms as far back as needed. Lists that are known wait for the sweep."""
    completeness, known = run.completeness[table.name], table.state.parents
    if polling:
        run.catalog.forget(f"{table.family.parent}s")
    table.sizes = await table.family.parents(run.catalog, completeness)
    for reason in completeness.reasons:
        run.fall_short(table.name, reason)
    if completeness.state == "complete" and (gone := known.keys() - table.sizes.keys()):
        await run.writer.put(run.store.mend, await run.writer.ask(table.orphans))
        for parent in gone:
            del known[parent]

    if erased := await run.writer.ask(run.store.due, table.name, _ERASURES_AT_ONCE):
        for form in known.values():
            form.swept = EPOCH
        await run.writer.commit(partial(run.store.unqueue, table.name, erased))

    def is_due(parent: Parent) -> bool:
        if parent.read == EPOCH or parent.unread or whole:
            return True
        resting = (
            polling and run.started - parent.busy > _QUIET and run.started - parent.read < _QUIET_INTERVAL
        )
        return not (only_new or resting or table.family is MEMBERS)

    due = [id_ for id_ in table.sizes if is_due(known.setdefault(id_, Parent()))]
    await read_parents(run, table, dict.fromkeys(due, math.inf), whole=whole)


async def stale_parents(run: Run, table: Children, calls: float) -> list[tuple[datetime, str, float]]:
    """For the sweep: each parent's place in the queue, and the calls that it may take.

    A list whose size has changed goes first, as do the forms after a contact is erased. But those get only half of
    the calls, or they could starve the rest.
    """
    urgent_calls, stale = (calls + 1) // 2 if calls < math.inf else calls, []
    for id_, parent in sorted(table.state.parents.items(), key=lambda each: _checked(table, each[1])):
        at = _checked(table, parent)
        if table.family is MEMBERS:
            size = table.sizes.get(id_)
            urgent, due = size != parent.size, at < run.started
        else:
            urgent, due = at == EPOCH, bool(parent.bookmark) or run.started - at >= _FORMS_SWEPT
            size = await run.writer.ask(table.held, id_) if due else 0
        if due and not parent.unread:
            needed = max(1, math.ceil((size or 0) / table.family.page_size))
            if (parent.bookmark or urgent) and urgent_calls >= 1:
                stale.append((_FRONT_OF_QUEUE, id_, min(needed, urgent_calls)))
                urgent_calls -= needed
            else:
                stale.append((at, id_, needed))
    return stale


def _checked(table: Children, parent: Parent) -> datetime:
    return parent.read if table.family is MEMBERS else parent.swept


async def read_parents(
    run: Run, table: Children, calls: dict[str, float], *, whole: bool = True, sweeping: bool = False
) -> None:
    """Read each parent, in no more than about so many calls."""
    state, family = table.state, table.family
    # Only a read from the start brings a form's new rows, so its bookmark is the sweep's alone.
    resumes = sweeping or family is MEMBERS

    def mark_read(id_: str) -> None:
        parent = state.parents[id_]
        parent.read, parent.size, parent.unread = run.started, table.sizes.get(id_), False

    async def read(id_: str) -> None:
        parent, left = state.parents[id_], calls[id_]
        bookmark = parent.bookmark if resumes else None
        far_enough = None if whole or parent.read == EPOCH else parent.read - INDEX_LAG
        try:
            async with contextlib.aclosing(family.read(run.catalog, id_, bookmark)) as stretches:
                async for stretch in stretches:
                    await run.writer.put(table.apply, stretch)
                    run.progress.advance(table.name, stretch.rows.num_rows)
                    if resumes or not stretch.bookmark:
                        parent.bookmark = stretch.bookmark
                        parent.swept = parent.swept if bookmark else run.started
                    times = stretch.rows[family.dated.name].drop_null().to_pylist()
                    parent.busy = max([parent.busy, *times])
                    if far_enough and family is not MEMBERS and stretch.lo and stretch.lo <= far_enough:
                        break
                    if stretch.bookmark and (left := left - stretch.rows.num_rows / family.page_size) <= 0:
                        return
        except RefusedError:
            parent.bookmark, parent.swept = None, EPOCH
            if not bookmark:
                raise
            # The cursor may have expired.
            await read(id_)
            return
        if bookmark and family is MEMBERS and left == math.inf and await lacks_rows(id_):
            await read(id_)  # only a read from the start is checked against the total
        elif family is MEMBERS or not bookmark:
            mark_read(id_)

    async def lacks_rows(id_: str) -> bool:
        await run.writer.commit()
        return await run.writer.ask(table.held, id_) < (table.sizes.get(id_) or 0)

    completeness = run.completeness[table.name]
    never_served, unread = await family.for_each(
        run.catalog, calls, read, completeness, run.client.connections
    )
    for id_ in never_served:
        run.warn(f"{table.name}: {family.skipping(id_)}")
        mark_read(id_)
        state.parents[id_].swept = run.started
    for id_, reason in unread.items():
        state.parents[id_].unread = True
        run.fall_short(table.name, reason)
    checked = (_checked(table, parent) for parent in state.parents.values())
    state.mark_read(EVERYTHING, min(checked, default=run.started))
    # A resting form may have new rows, and a list whose size has changed surely has.
    behind = (
        parent.read
        for id_, parent in state.parents.items()
        if family is not MEMBERS or parent.bookmark or parent.size != table.sizes.get(id_)
    )
    completeness.as_of = min((at for at in behind if EPOCH < at < run.started), default=None)
