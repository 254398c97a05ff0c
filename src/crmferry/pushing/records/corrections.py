"""Stops a row with a blank id from making a second record when it is corrected and pushed again.

Such a row is known by its content, so a correction looks like a new row. It is rejected and not applied, since
it could as well be another record that was typed over the first.
"""

import contextlib
from collections import Counter, deque
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from datetime import datetime

from crmferry import tasks
from crmferry.catalog.schema import Column, Type
from crmferry.pushing.fields import RowError
from crmferry.pushing.plan import Write
from crmferry.pushing.records.draft import Context, Draft, each_open
from crmferry.pushing.records.table import Columns
from crmferry.pushing.sameness import alike, same

_MOST_ORPHANS = 20_000  # bounds the memory, far past what is edited by hand


class _Orphans:
    """Records that files have made, of rows that this file does not have."""

    def __init__(
        self, writes: Collection[Write], columns: Columns, *, in_export: bool, is_kept: bool
    ) -> None:
        """A file `is_kept` if it has rows about existing records. One that has none may be a wholly new list."""
        self._columns = columns
        holders = Counter(mark for write in writes for mark in self._marks(write.values))
        # A value that many rows have, such as their pipeline, says nothing about which one a row is.
        self._common = {
            (name, value)
            for (name, value), count in holders.items()
            if count > 1 or not (is_kept or _is_free(columns[name]))
        }
        self._by_mark = {mark: write for write in writes for mark in self._marks(write.values) - self._common}
        # Other files may be written anew each night, with other records in the same places.
        self._by_place = {write.rows[0]: write for write in writes if in_export}

    def _marks(self, values: Mapping[str, str]) -> set[tuple[str, Hashable]]:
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


def _is_free(column: Column) -> bool:
    """Whether its value is typed, and not chosen from a few."""
    return column.type != Type.BOOLEAN and not (column.source and column.source.type == "enumeration")


class Corrections:
    def __init__(self, context: Context, identified: Callable[[], Iterator[list[Draft]]]) -> None:
        """`identified` goes through the whole source afresh."""
        self._context = context
        self._identified = identified

    async def reject(self, drafts: Sequence[Draft]) -> None:
        """Reject the new rows that resemble an orphan."""
        context, dating = self._context, self._context.dating
        new = [draft for draft in drafts if not (draft.line or draft.key)]
        if not new or context.options.again:
            return
        if not (context.options.is_file or dating.is_dated):
            return
        orphans = await context.catalog.once(self, self._orphans)
        likely = {draft.identity: write for draft in new if (write := orphans.resembled(draft))}
        alive = await context.lookup.by_id(write.id for write in likely.values() if write.id)

        def check(draft: Draft) -> None:
            write = likely.get(draft.identity)
            if write and write.id is None:
                raise RowError(
                    "A row like this one is unconfirmed, and may have made a record. Push again in 15 minutes."
                )
            if write and write.id in alive:
                raise self._refusal(draft, write, alive[write.id].id)

        each_open(new, check)

    async def _orphans(self) -> _Orphans:
        context = self._context
        journal, table = context.journal, context.type.table
        mode = context.options.mode
        alike_runs = [run for run in reversed(journal.runs()) if (run.object, run.mode) == (table, mode)]
        # An insert's rows are meant to be new, unless its file was mended after a run that did not finish.
        runs = [
            run.run
            for run in alike_runs
            if (not run.finished or (run.created and mode == "upsert")) and run.run != context.run.id
        ]
        present, has_ids, exported = await tasks.off_loop(self._contents) if runs else (set(), False, None)
        orphans: deque[Write] = deque(maxlen=_MOST_ORPHANS)
        is_kept = has_ids
        for run in runs:
            for entry in journal.entries(run, "create"):
                write = entry.write
                if write.key or len(write.identities) != 1 or (exported and entry.at < exported):
                    continue
                if present.isdisjoint((write.unit, str(write.id))):
                    orphans.append(write)
                else:
                    is_kept = True
        return _Orphans(orphans, context.columns, in_export=exported is not None, is_kept=is_kept)

    def _contents(self) -> tuple[set[str], bool, datetime | None]:
        """What the rows are known by, whether any has an id, and a date that they cannot have been exported before."""
        present, has_ids = set(), False
        latest: datetime | None = None
        for batch in self._identified():
            for draft in batch:
                present.add(draft.key or draft.identity)
                has_ids |= bool(draft.key)
                with contextlib.suppress(RowError):
                    if draft.key and (period := self._context.dating.period(draft.row, None, by_id=False)):
                        latest = max(period.since, latest or period.since)
        return present, has_ids, latest

    def _refusal(self, draft: Draft, earlier: Write, id_: int) -> RowError:
        context, now = self._context, draft.values or {}
        changed = [
            f"{context.label(name)} {context.shown(name, value)}"
            for name, value in earlier.values.items()
            if not same(value, now.get(name), context.columns[name])
        ]
        had = f", which had {' and '.join(changed[:3])}" if changed else ""
        if context.options.mode == "insert":
            return RowError(
                f"An unfinished push made record {id_} of a row like this one{had}. If it is that record, leave this "
                "row out, or undo that run. If it is a new one, push it alone with --again."
            )
        return context.layout.keys[0].error(
            f"it is blank, and an earlier push made record {id_} of a row like this one{had}. If it is that "
            f"record, put {id_} in this cell. If it is a new one, push only the new rows, with --mode insert."
        )
