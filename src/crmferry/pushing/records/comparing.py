"""Tells which of a row's cells differ from its record, and in an old export, which of those the user edited."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from crmferry import tasks
from crmferry.catalog.schema import Type
from crmferry.catalog.values import parse
from crmferry.hubspot import records
from crmferry.hubspot.records import HISTORY_PAGE, Version
from crmferry.pushing.fields import Field, RowError
from crmferry.pushing.records.cell_rules import CellRules, Cells, quoted
from crmferry.pushing.records.context import Context
from crmferry.pushing.records.draft import Draft, each_open
from crmferry.pushing.records.layout import Layout
from crmferry.pushing.records.lookup import created_at
from crmferry.pushing.sameness import same

_History = Mapping[str, Sequence[Version]]


class Comparer:
    def __init__(
        self, context: Context, layout: Layout, rules: CellRules, exported_at: datetime | None
    ) -> None:
        self._context = context
        self._options = context.options
        self._rules = rules
        self._row_date = layout.exported
        self._file_date = exported_at

    def compare(self, draft: Draft) -> None:
        record = draft.record
        draft.given = draft.differing = self._given(draft)
        if record is None or not self._options.compare:
            return
        current = record.properties
        draft.differing = [
            (field, cell) for field, cell in draft.given if not field.holds(cell, current.get(field.name))
        ]
        # A row that was added to the export is as old as the record that it made.
        is_added = (record.id, None) in self._context.pushed
        exported = self._export_date(draft)
        if is_added and not (exported and exported > created_at(record)):
            exported = created_at(record)
        draft.exported = exported and exported.astimezone(UTC)
        if draft.differing and exported and parse(record.updated_at, Type.TIMESTAMP) > exported:
            draft.stale = True
            if draft.led_to_survivor and not self._options.overwrite:
                raise RowError(
                    f"Since the export, it has been merged into {record.id}. To write to that, use --overwrite."
                )

    def _given(self, draft: Draft) -> Cells:
        if draft.record and draft.record.id in self._context.confirmed:
            return []
        if draft.record is None and not draft.blind:
            return self._rules.given(draft.row.cells, exists=False)
        # The key is never sent to a record that has it. A secondary email would replace the primary.
        given = self._rules.given(draft.row.cells, exists=True)
        return [(field, cell) for field, cell in given if field is not draft.key_field]

    def _export_date(self, draft: Draft) -> datetime | None:
        """The row's own date is read only if it matters, so that a bad one rejects no untouched row."""
        if not (draft.differing and self._row_date):
            return self._file_date
        cell = self._row_date.cell(draft.row.cells)
        if cell is None:
            return self._file_date
        value = self._row_date.value(cell)
        return value if isinstance(value, datetime) else None

    async def drop_untouched(self, stale: Sequence[Draft]) -> None:
        """An old export's cells differ also where others have edited. History tells which are the user's."""
        await tasks.gather(map(self._check_history, tasks.chunks(stale, HISTORY_PAGE)))

    async def _check_history(self, drafts: Sequence[Draft]) -> None:
        client, object_type = self._context.catalog.client, self._context.lookup.type
        names = sorted({field.name for draft in drafts for field, _ in draft.differing})
        ids = list({draft.record.id for draft in drafts if draft.record})
        batch = await records.batch_read(client, object_type, ids, (), history=names)
        histories = {record.id: record.history or {} for record in batch.results}
        each_open(drafts, lambda draft: self._keep_edits(draft, histories))

    def _keep_edits(self, draft: Draft, histories: Mapping[int, _History]) -> None:
        record, exported = draft.record, draft.exported
        assert record is not None
        assert exported is not None
        if record.id not in histories:
            raise RowError("The record was deleted or merged just now.")
        # The user's edits start from what earlier pushes of this same row wrote.
        earlier = self._context.pushed
        pushed = earlier.get((record.id, None), {}) | earlier.get((record.id, exported), {})
        edited = []
        for field, cell in draft.differing:
            changed, then = _as_exported(histories[record.id].get(field.name, ()), exported)
            if changed:
                then = pushed.get(field.name, then)
                if field.holds(cell, then):
                    continue
                self._check_conflict(field, then, record.properties.get(field.name))
            edited.append((field, cell))
        draft.given = [each for each in draft.given if each in edited or each not in draft.differing]
        draft.differing = edited

    def _check_conflict(self, field: Field, then: str | None, now: str | None) -> None:
        if not self._options.overwrite and not same(then, now, field.column):
            raise field.error(
                f"since the export, someone else has changed it from {quoted(then, field.choices)} to "
                f"{quoted(now, field.choices)}. To write yours anyway, use --overwrite."
            )


def _as_exported(versions: Sequence[Version], exported: datetime) -> tuple[bool, str | None]:
    """Whether a property has changed since the export, and the value that it had then."""
    dated = [(parse(each.timestamp, Type.TIMESTAMP), each.value) for each in versions]
    earlier = [(at, value) for at, value in dated if at <= exported]
    _, then = max(earlier, key=lambda version: version[0], default=(None, None))
    return len(earlier) < len(dated), then
