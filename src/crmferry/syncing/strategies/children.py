"""Tables that are read one parent at a time: lists' members and forms' submissions."""

import contextlib
import math
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from crmferry.catalog.schema import Column
from crmferry.catalog.values import EPOCH
from crmferry.destinations.base import Among, Where, Within
from crmferry.errors import RefusedError
from crmferry.hubspot.records import INDEX_LAG
from crmferry.reading.spans import EVERYTHING
from crmferry.summaries.completeness import Completeness
from crmferry.syncing.copy.store import RowDiff, Store, TableCopy
from crmferry.syncing.findings import Findings, Kind
from crmferry.syncing.forecast import Forecast, calls_for
from crmferry.syncing.run import Run
from crmferry.syncing.state import Parent
from crmferry.syncing.strategies.base import Strategy
from crmferry.syncing.sweep import Stale
from crmferry.tables.children import Children, Chunk

# While polling, a form that has been quiet for a day is read hourly, since there can be hundreds.
_QUIET, _QUIET_INTERVAL = timedelta(days=1), timedelta(hours=1)
_LOGS_SWEPT = timedelta(days=1)
_ERASURES_AT_ONCE = 100_000
_FRONT_OF_QUEUE = EPOCH - timedelta(days=1)  # before even what has never been checked


class ChildrenCopy(TableCopy):
    def __init__(self, store: Store, definition: Children) -> None:
        super().__init__(store, definition.table)
        self.definition = definition
        self.sizes: dict[str, int | None] = {}
        """The parents that HubSpot has now, once this run has asked."""
        self._seen: dict[tuple[str, object], set[str]] = {}
        """The keys that a read from the newest row has met, by the parent and the place that it has got to."""

    def checked(self, parent: Parent) -> datetime:
        """When all of a parent's rows were last read."""
        return parent.swept if self.definition.is_log else parent.read

    def diff(self, chunk: Chunk) -> RowDiff:
        order = self.definition.order
        within: Where = Within(order, [(chunk.lo, chunk.hi)])
        # In a user's own table, only keys may tell the rows apart.
        if order not in self.table.columns or not chunk.whole:
            key = self.table.by_name[self.table.key[-1]]
            within = Among(key, self._answered_for(chunk, key))
        rows = self.definition.redacted(chunk.rows, self.state.withheld)
        return self.store.diff(self.table, rows, self._of([chunk.parent]), within)

    def _answered_for(self, chunk: Chunk, key: Column) -> set[str]:
        """The chunk's own keys, and at the end of a whole read, those of the rows that it never met."""
        keys, parent = set(chunk.rows[key.name].to_pylist()), chunk.parent
        seen = set() if chunk.hi is None else self._seen.pop((parent, chunk.hi), None)
        if seen is None or not chunk.whole:
            return keys
        if chunk.lo is not None:
            seen |= keys
            self._seen[parent, chunk.lo] = seen
            return keys
        held = self.store.destination.read(self.table.only([key.name]), self._of([parent]))
        return keys | (set(held[key.name].to_pylist()) - seen)

    def apply(self, chunks: list[Chunk]) -> None:
        self.store.apply([RowDiff.joined(self.table, map(self.diff, chunks))])

    def held(self, parent: str) -> int:
        return self.store.destination.count(self.table, self._of([parent]))

    def orphans(self) -> RowDiff:
        """The rows whose parent HubSpot no longer has."""
        gone = self.state.parents.keys() - self.sizes.keys()
        return self.store.diff(self.table, self.table.rows(()), self._of(gone))

    def _of(self, parents: Collection[str]) -> Among:
        return Among(self.definition.table.columns[0], parents)


class ChildStrategy(Strategy[Children, ChildrenCopy]):
    def _open(self) -> list[ChildrenCopy]:
        return [ChildrenCopy(self.run.store, each) for each in self.definitions]

    async def follow(self, *, whole: bool, only_new: bool, polling: bool) -> None:
        await self.run.for_each(
            self.tables, partial(_follow, self.run, whole=whole, only_new=only_new, polling=polling)
        )

    async def stale(self, calls: float) -> list[Stale[Any]]:
        tables = (each for each in self.tables if not self.run.report.is_out(each.name))
        return [part for table in tables for part in await _stale_parents(self.run, table, calls)]

    async def audit(self, findings: Findings) -> None:
        await self.run.for_each(self.tables, partial(_audit, self.run, findings))

    @staticmethod
    async def estimate(forecast: Forecast) -> None:
        for each in Children.among(forecast.chosen):
            sizes = (await each.parents(forecast.catalog, Completeness())).values()
            payer = (
                forecast.swept if not each.is_log and each.name in forecast.state.tables else forecast.work
            )
            payer.lists += sum(calls_for(size or 0, each.page_size) for size in sizes)
            if each.is_log:
                forecast.summary.warnings.append(
                    f"HubSpot does not count {each.name}, so they add a call for each {each.page_size} that are new."
                )


async def _follow(run: Run, table: ChildrenCopy, *, whole: bool, only_new: bool, polling: bool) -> None:
    """Read the parents that are new, and forms as far back as needed. Lists that are known wait for the sweep."""
    completeness, known = run.report.completeness[table.name], table.state.parents
    if polling:
        run.catalog.forget(table.definition.parents_key)
    table.sizes = await table.definition.parents(run.catalog, completeness)
    run.report.fall_short(table.name, *completeness.reasons)
    if completeness.state == "complete" and (gone := known.keys() - table.sizes.keys()):
        await run.writer.put(run.store.apply, await run.writer.ask(table.orphans))
        for parent in gone:
            del known[parent]

    if erased := await run.writer.ask(run.store.due, table.name, _ERASURES_AT_ONCE):
        for each in known.values():
            each.mark_swept(EPOCH)
        await run.writer.commit(partial(run.store.unqueue, table.name, erased))

    def is_due(parent: Parent) -> bool:
        if parent.read == EPOCH or parent.unread or whole:
            return True
        resting = (
            polling and run.started - parent.busy > _QUIET and run.started - parent.read < _QUIET_INTERVAL
        )
        return table.definition.is_log and not (only_new or resting)

    due = [id_ for id_ in table.sizes if is_due(known.setdefault(id_, Parent()))]
    await _read_parents(run, table, dict.fromkeys(due, math.inf), whole=whole)


async def _stale_parents(run: Run, table: ChildrenCopy, calls: float) -> list[Stale[tuple[str, float]]]:
    """A list whose size has changed goes first, as do the forms after a contact is erased.

    But those get only half of the calls, or they could starve the rest.
    """

    async def afford(id_: str, needed: float, left: float) -> tuple[tuple[str, float], float]:
        return (id_, min(left, needed + 1) if left < math.inf else left), needed

    async def check(parents: list[tuple[str, float]]) -> None:
        await _read_parents(run, table, dict(parents), sweeping=True)

    urgent_calls, stale = (calls + 1) // 2 if calls < math.inf else calls, []
    for id_, parent in sorted(table.state.parents.items(), key=lambda each: table.checked(each[1])):
        at = table.checked(parent)
        if table.definition.is_log:
            urgent, due = at == EPOCH, bool(parent.bookmark) or run.started - at >= _LOGS_SWEPT
            size: int | None = await run.writer.ask(table.held, id_) if due else 0
        else:
            size = table.sizes.get(id_)
            urgent, due = size != parent.size, at < run.started
        if due and not parent.unread:
            needed = calls_for(size or 0, table.definition.page_size)
            if (parent.bookmark or urgent) and urgent_calls >= 1:
                stale.append(
                    Stale(_FRONT_OF_QUEUE, table, partial(afford, id_, min(needed, urgent_calls)), check)
                )
                urgent_calls -= needed
            else:
                stale.append(Stale(at, table, partial(afford, id_, needed), check))
    return stale


async def _read_parents(
    run: Run, table: ChildrenCopy, calls: dict[str, float], *, whole: bool = True, sweeping: bool = False
) -> None:
    """Read each parent, in no more than about so many calls."""
    state, definition = table.state, table.definition
    # Only a read from the start brings a form's new rows, so its bookmark is the sweep's alone.
    resumes = sweeping or not definition.is_log

    async def read(id_: str) -> None:
        parent, left = state.parents[id_], calls[id_]
        bookmark = parent.bookmark if resumes else None
        far_enough = None if whole or parent.read == EPOCH else parent.read - INDEX_LAG
        try:
            async with contextlib.aclosing(definition.chunks(run.catalog, id_, bookmark)) as chunks:
                async for chunk in chunks:
                    await run.writer.put(table.apply, chunk)
                    run.progress.advance(table.name, chunk.rows.num_rows)
                    if resumes or not chunk.bookmark:
                        parent.move_to(chunk.bookmark)
                        if not bookmark:
                            parent.mark_swept(run.started)
                    parent.mark_busy(chunk.rows[definition.time.name].drop_null().to_pylist())
                    if far_enough and definition.is_log and chunk.lo and chunk.lo <= far_enough:
                        break
                    if chunk.bookmark and (left := left - chunk.rows.num_rows / definition.page_size) <= 0:
                        return
        except RefusedError:
            parent.start_over()
            if not bookmark:
                raise
            # The cursor may have expired.
            await read(id_)
            return
        if bookmark and not definition.is_log and left == math.inf and await lacks_rows(id_):
            await read(id_)  # only a read from the start is checked against the total
        elif not definition.is_log or not bookmark:
            parent.mark_read(run.started, table.sizes.get(id_))

    async def lacks_rows(id_: str) -> bool:
        await run.writer.commit()
        return await run.writer.ask(table.held, id_) < (table.sizes.get(id_) or 0)

    completeness = run.report.completeness[table.name]
    never_served, unread = await definition.for_each(
        run.catalog, calls, read, completeness, run.client.connections
    )
    for id_ in never_served:
        run.report.warn(f"{table.name}: {definition.skipping(id_)}")
        state.parents[id_].mark_read(run.started, table.sizes.get(id_))
        state.parents[id_].mark_swept(run.started)
    for id_, reason in unread.items():
        state.parents[id_].mark_unread()
        run.report.fall_short(table.name, reason)
    checked = (table.checked(parent) for parent in state.parents.values())
    state.mark_read(EVERYTHING, min(checked, default=run.started))
    # A resting form may have new rows, and a list whose size has changed surely has.
    behind = (
        parent.read
        for id_, parent in state.parents.items()
        if definition.is_log or parent.bookmark or parent.size != table.sizes.get(id_)
    )
    completeness.as_of = min((at for at in behind if EPOCH < at < run.started), default=None)


async def _audit(run: Run, findings: Findings, table: ChildrenCopy) -> None:
    definition, state, completeness = table.definition, table.state, run.report.completeness[table.name]
    table.sizes = await definition.parents(run.catalog, completeness)

    async def report(diff: RowDiff, pending_from: datetime) -> None:
        def is_pending(kind: Kind, row: Mapping[str, Any]) -> bool:
            return kind != "extra" and (row.get(definition.time.name) or EPOCH) >= pending_from

        findings.add_rows(diff, is_pending)
        if findings.repair:
            await run.writer.put(run.store.apply, diff)

    async def read(id_: str) -> None:
        if parent := state.parents.get(id_):
            pending_from = run.started if parent.read == EPOCH else parent.read
        else:  # it is new since the last sync, if one has got this far
            pending_from = EPOCH if state.loaded else run.started
        async for chunk in definition.chunks(run.catalog, id_, None):
            findings.of(table.name).checked += chunk.rows.num_rows
            await report(await run.writer.ask(table.diff, chunk), pending_from)

    _, unread = await definition.for_each(
        run.catalog, table.sizes, read, completeness, run.client.connections
    )
    run.report.fall_short(table.name, *unread.values())
    if completeness.state == "complete":
        await report(await run.writer.ask(table.orphans), run.started)
