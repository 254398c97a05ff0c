"""Stops a row with a blank id from making a second record when it is corrected and pushed again.

Such a row is known by its content, so a correction looks like a new row. It is rejected and not applied, since
it could as well be another record that was typed over the first.
"""

import contextlib
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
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
from crmferry.pushing.sameness import alike
from crmferry.pushing.sources.base import Source

_MOST_ORPHANS = 20_000  # bounds the memory, far past what is edited by hand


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
        """Reject the new rows that resemble an orphan: a record that this file made, of a row that it has lost."""
        context = self._context
        new = [draft for draft in drafts if not (draft.line or draft.key)]
        if not new or context.options.mode != "upsert" or context.options.again:
            return
        orphans = await context.catalog.once(self, partial(tasks.off_loop, self._orphans))
        likely = {draft.identity: write for draft in new if (write := self._resembled(draft, orphans))}
        alive = await context.lookup.by_id(write.id for write in likely.values() if write.id)

        def check(draft: Draft) -> None:
            write = likely.get(draft.identity)
            if write and write.id in alive:
                raise self._refusal(draft, write, alive[write.id].id)

        each_open(new, check)

    def _orphans(self) -> dict[Hashable, Write]:
        """By each of their marks."""
        journal, table = self._context.journal, self._context.lookup.type.table
        upserts = [run for run in reversed(journal.runs()) if (run.object, run.mode) == (table, "upsert")]
        runs = [run for run in upserts if run.created or not run.finished]
        if not runs:
            return {}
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
        return {mark: write for write in orphans for mark in self._marks(write.rows[0], write.values)}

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

    def _marks(self, row: int, values: Mapping[str, str]) -> list[Hashable]:
        """What a row can have in common with another: its place, and each of its values."""
        return [row, *((name, alike(value, self._columns[name])) for name, value in values.items())]

    def _resembled(self, draft: Draft, orphans: Mapping[Hashable, Write]) -> Write | None:
        """The orphan that has the most in common with the row, if that is at least half."""
        marks = self._marks(draft.row.number, draft.values or {})
        candidates = {orphans[mark].unit: orphans[mark] for mark in marks if mark in orphans}

        def share(write: Write) -> float:
            theirs = set(self._marks(write.rows[0], write.values))
            return len(theirs.intersection(marks)) / min(len(theirs), len(marks))

        best = max(candidates.values(), key=share, default=None)
        return best if best and share(best) >= 0.5 else None

    def _refusal(self, draft: Draft, earlier: Write, id_: int) -> RowError:
        now = self._marks(draft.row.number, draft.values or {})
        changed = [
            f"{name} {quoted(value)}"
            for name, value in earlier.values.items()
            if (name, alike(value, self._columns[name])) not in now
        ]
        had = f", which had {' and '.join(changed[:3])}" if changed else ""
        return self._layout.keys[0].error(
            f"it is blank, and an earlier push made record {id_} of a row like this one{had}. To update that "
            f"record, put {id_} in this cell. To create another, push the row by itself with --mode insert."
        )
