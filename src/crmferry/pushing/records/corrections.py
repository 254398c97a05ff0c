"""Stops a row with a blank id from making a second record when it is corrected and pushed again.

Such a row is known by its content, so a correction looks like a new row. It is rejected and not applied, since
it could as well be another record that was typed over the first.
"""

import contextlib
from collections import Counter, deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

from crmferry import tasks
from crmferry.pushing.fields import RowError
from crmferry.pushing.journal import Entry
from crmferry.pushing.plan import Write
from crmferry.pushing.records.cell_rules import quoted
from crmferry.pushing.records.columns import Columns
from crmferry.pushing.records.context import Context
from crmferry.pushing.records.draft import Draft, each_open
from crmferry.pushing.records.layout import Layout
from crmferry.pushing.sameness import alike, same
from crmferry.pushing.sources.base import Source

_MOST_ORPHANS = 20_000  # bounds the memory, far past what is edited by hand


class _Orphans:
    """Records that a file has made, of rows that it no longer has."""

    def __init__(self, writes: Collection[Write], columns: Columns, *, in_export: bool) -> None:
        self._columns = columns
        holders = Counter(mark for write in writes for mark in self._marks(write.values))
        # A value that many rows have, such as their pipeline, says nothing about which one a row is.
        self._common = {mark for mark, count in holders.items() if count > 1}
        self._by_mark = {mark: write for write in writes for mark in self._marks(write.values) - self._common}
        # Other files may be written anew each night, with other records in the same places.
        self._by_place = {write.rows[0]: write for write in writes if in_export}

    def _marks(self, values: Mapping[str, str]) -> set[Hashable]:
        return {(name, alike(value, self._columns[name])) for name, value in values.items()}

    def resembled(self, draft: Draft) -> Write | None:
        """The one that has the most in common with the row, if that is at least half. Its place counts as a cell."""
        marks, in_place = self._marks(draft.values or {}), self._by_place.get(draft.row.number)
        candidates = {write.unit: write for write in (*map(self._by_mark.get, marks), in_place) if write}

        def share(write: Write) -> float:
            theirs, place = self._marks(write.values), write is in_place
            telling = len((theirs & marks) - self._common) + place
            differing = min(len(theirs - marks), len(marks - theirs))
            return telling / (telling + differing)

        best = max(candidates.values(), key=share, default=None)
        return best if best and share(best) >= 0.5 else None


class Corrections:
    def __init__(
        self,
        context: Context,
        layout: Layout,
        columns: Columns,
        source: Source,
        identified: Callable[[], Iterator[list[Draft]]],
    ) -> None:
        """`identified` goes through the whole source afresh."""
        self._context = context
        self._layout = layout
        self._columns = columns
        self._source = source
        self._identified = identified

    async def reject(self, drafts: Sequence[Draft]) -> None:
        """Reject the new rows that resemble an orphan."""
        context = self._context
        new = [draft for draft in drafts if not (draft.line or draft.key)]
        if not new or context.options.mode != "upsert" or context.options.again:
            return
        orphans = await context.catalog.once(self, partial(tasks.off_loop, self._orphans))
        likely = {draft.identity: write for draft in new if (write := orphans.resembled(draft))}
        alive = await context.lookup.by_id(write.id for write in likely.values() if write.id)

        def check(draft: Draft) -> None:
            write = likely.get(draft.identity)
            if write and write.id in alive:
                raise self._refusal(draft, write, alive[write.id].id)

        each_open(new, check)

    def _orphans(self) -> _Orphans:
        journal, table = self._context.journal, self._context.lookup.type.table
        upserts = [run for run in reversed(journal.runs()) if (run.object, run.mode) == (table, "upsert")]
        runs = [run for run in upserts if run.created or not run.finished]
        if not runs:
            return _Orphans((), self._columns, in_export=False)
        present, exported = self._contents()

        def is_from_this_file(entry: Entry, name: str) -> bool:
            # An export is known by its date, even once it is saved under another name.
            if exported:
                return entry.at >= exported
            return Path(name).name == Path(self._source.name).name and Path(self._source.name).is_file()

        orphans: deque[Write] = deque(maxlen=_MOST_ORPHANS)
        for run in runs:
            for entry in journal.keyless_creates(run.run):
                write = entry.write
                if is_from_this_file(entry, run.source) and present.isdisjoint((write.unit, str(write.id))):
                    orphans.append(write)
        return _Orphans(orphans, self._columns, in_export=exported is not None)

    def _contents(self) -> tuple[set[str], datetime | None]:
        """What the source's rows are known by, and a date that it cannot have been exported before."""
        present, dated, exported = set(), self._layout.exported, self._source.exported_at
        for batch in self._identified():
            for draft in batch:
                present.add(draft.key or draft.identity)
                if dated and draft.key and (cell := dated.cell(draft.row.cells)):
                    with contextlib.suppress(RowError):
                        if isinstance(moment := dated.value(cell), datetime):
                            exported = max(moment, exported or moment)
        return present, exported

    def _refusal(self, draft: Draft, earlier: Write, id_: int) -> RowError:
        now = draft.values or {}
        changed = [
            f"{name} {quoted(value)}"
            for name, value in earlier.values.items()
            if not same(value, now.get(name), self._columns[name])
        ]
        had = f", which had {' and '.join(changed[:3])}" if changed else ""
        return self._layout.keys[0].error(
            f"it is blank, and an earlier push made record {id_} of a row like this one{had}. If it is that "
            f"record, put {id_} in this cell. If it is a new one, push only the new rows, with --mode insert."
        )
