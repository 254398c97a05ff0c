"""Plans each row against HubSpot as it is now: which record it is, and what it would change."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from crmferry import tasks
from crmferry.catalog.schema import ID, Column, Type
from crmferry.catalog.values import parse
from crmferry.hubspot import records
from crmferry.hubspot.records import HISTORY_PAGE, Record
from crmferry.pushing.fields import Field, RowError, digest
from crmferry.pushing.plan import Write
from crmferry.pushing.records.cells import CellRules, Cells
from crmferry.pushing.records.context import Context
from crmferry.pushing.records.layout import Layout
from crmferry.pushing.records.lookup import key_form
from crmferry.pushing.records.settling import UNCONFIRMED, Fates
from crmferry.pushing.records.targets import Existing, Targets, Wanted, read_existing, still_needed
from crmferry.pushing.sources.base import SourceRow
from crmferry.pushing.worksheet import Line


@dataclass
class Draft:
    row: SourceRow
    line: Line | None = None
    """Set once the row's fate is decided."""
    key_field: Field | None = None
    key: str = ""
    identity: str = ""
    wanted: Wanted = field(default_factory=list)
    values: dict[str, str] | None = None
    record: Record | None = None
    given: Cells = field(default_factory=list)
    differing: Cells = field(default_factory=list)
    exported: datetime | None = None
    stale: bool = False
    """Whether the record has changed since the row was exported."""


def _each(drafts: Sequence[Draft], step: Callable[[Draft], None]) -> None:
    for draft in drafts:
        if draft.line is None:
            try:
                step(draft)
            except RowError as error:
                draft.line = Line(
                    draft.row.number, "rejected", draft.record.id if draft.record else None, str(error)
                )


class Planner:
    def __init__(
        self, context: Context, layout: Layout, rules: CellRules, fates: Fates, exported_at: datetime | None
    ) -> None:
        self._context = context
        self._options = options = context.options
        self._layout = layout
        self._rules = rules
        self._fates = fates
        self._exported_at = exported_at
        self._lookup = context.lookup
        self.targets = Targets(
            context.catalog, context.journal, layout.links, skip_missing=options.missing_link == "skip"
        )
        self._occurrences: Counter[int] = Counter()
        self._needed = rules.needed if options.compare else []
        self._email = next(
            (each for each in layout.values if each.name == "email" and self._lookup.is_unique(each.column)),
            None,
        )

    def batches(self, rows: Iterator[SourceRow]) -> Iterator[list[Draft]]:
        """Rows with their keys. This goes in order, because equal rows are told apart by it."""
        for batch in tasks.batched(map(Draft, rows), records.PAGE):
            _each(batch, self._identify)
            yield batch

    def _identify(self, draft: Draft) -> None:
        layout, mode, cells = self._layout, self._options.mode, draft.row.cells
        if draft.row.flaw:
            raise RowError(draft.row.flaw)
        draft.wanted = self.targets.wanted(cells)
        keys = [layout.source_key] if layout.source_key else layout.keys
        if key := next((each for each in keys if each.cell(cells) is not None), None):
            draft.key = key.text(key.value(key.cell(cells)))
            if key is layout.source_key:
                draft.identity = digest("source key", key.name.lower(), draft.key)
            else:
                draft.key_field, draft.identity = (
                    key,
                    digest("key", key.name, key_form(draft.key, key.column)),
                )
        elif mode == "insert" or (mode == "upsert" and keys[-1].column == ID):
            content = self._content(draft)
            if not (draft.values or draft.wanted):
                raise RowError("The row has nothing to write.")
            self._occurrences[short := int(content[:16], 16)] += 1
            draft.identity = digest(
                content, self._occurrences[short], *[self._context.run] * self._options.again
            )
        else:
            raise keys[-1].error("it is blank, so nothing says which record this is.")

    def _content(self, draft: Draft) -> str:
        """What a row without a key is known by."""
        if draft.values is None:
            draft.values = self._rules.texts(self._rules.given(draft.row.cells, exists=False), None)
        return digest(sorted(draft.values.items()), self.targets.named(draft.wanted))

    def _is_blind(self, draft: Draft) -> bool:
        """Whether the row can be sent without looking its record up."""
        key, options = draft.key_field, self._options
        if options.compare or key is None or options.mode not in ("upsert", "update"):
            return False
        return key.column == ID or (options.mode == "upsert" and self._lookup.is_unique(key.column))

    async def plan(self, drafts: list[Draft]) -> list[Line]:
        await asyncio.sleep(0)  # even a batch that needs no call must let an interrupt through
        async with tasks.group() as group:
            targets = group.create_task(
                self.targets.resolve([each for draft in drafts if not draft.line for each in draft.wanted])
            )
            await self._find_records(
                [draft for draft in drafts if not draft.line and not self._is_blind(draft)]
            )
        _each(drafts, self._compare)
        open_ = [draft for draft in drafts if not draft.line]
        linking = [
            (draft.record.id, self._layout.links[n].target.table)
            for draft in open_
            if draft.record
            for n, _ in draft.wanted
        ]
        async with tasks.group() as group:
            existing = group.create_task(read_existing(self._context.catalog, self._lookup.type, linking))
            await self._drop_untouched([draft for draft in open_ if draft.stale])
        _each(drafts, lambda draft: self._conclude(draft, targets.result(), existing.result()))
        return [draft.line for draft in drafts if draft.line]

    async def _find_records(self, drafts: list[Draft]) -> None:
        remembered = self._context.journal.remembered(
            self._lookup.type.table, (draft.identity for draft in drafts if self._is_remembered(draft))
        )
        remembered |= self._fates.created
        keys: dict[Column, set[str]] = {}
        for draft in drafts:
            if draft.key_field:
                keys.setdefault(draft.key_field.column, set()).add(draft.key)
            elif draft.identity in remembered:
                keys.setdefault(ID, set()).add(str(remembered[draft.identity]))
            if not draft.key_field and self._email and (email := (draft.values or {}).get("email")):
                keys.setdefault(self._email.column, set()).add(email)
        parts = await tasks.gather(
            self._lookup.find(column, wanted, self._needed) for column, wanted in keys.items()
        )
        found = dict(zip(keys, parts, strict=True))

        def assign(draft: Draft) -> None:
            key, ours = draft.key_field, remembered.get(draft.identity)
            matches = found[key.column].get(draft.key, []) if key else found.get(ID, {}).get(str(ours), [])
            if len(matches) > 1:
                assert key is not None
                raise key.error(
                    f"records {', '.join(str(each.id) for each in matches[:10])} all have {draft.key}. "
                    "Merge them, or use their ids."
                )
            draft.record = matches[0] if matches else None
            if draft.record is None and not key and self._email:
                for holder in found.get(self._email.column, {}).get(
                    (draft.values or {}).get("email", ""), ()
                ):
                    raise self._email.error(
                        f"contact {holder.id} already has this address. Give its id to update it."
                    )
            self._check_mode(draft, ours)

        _each(drafts, assign)

    def _is_remembered(self, draft: Draft) -> bool:
        return draft.key_field is None or self._options.mode in ("insert", "archive")

    def _check_mode(self, draft: Draft, ours: int | None) -> None:
        """Settle the rows that the mode leaves nothing to do for."""
        mode, record, key, number = self._options.mode, draft.record, draft.key_field, draft.row.number
        if record is None:
            if draft.identity in self._fates.unknown:
                draft.line = Line(number, "unconfirmed", None, UNCONFIRMED)
            elif mode == "archive" and (gone := self._archived(draft)):
                draft.line = self._context.already(number, gone, "An earlier run archived it.")
            elif mode in ("update", "archive") or (key and key.column == ID):
                raise RowError(
                    f"There is no record with {key.name if key else 'the source key'} {draft.key}."
                )
        elif mode == "archive":
            if (key and key.column == ID and str(record.id) != draft.key) or (not key and record.id != ours):
                raise RowError(
                    f"It has been merged into {record.id}, which may be another person or company. "
                    "Archive that by its own id."
                )
        elif not draft.key or (mode == "insert" and ours in (record.id, *record.merged_ids)):
            draft.line = self._context.already(number, record.id, "An earlier run created it.")
        elif mode == "insert":
            raise RowError(f"Record {record.id} already exists. Use --mode upsert to update it.")

    def _archived(self, draft: Draft) -> int | None:
        identity = digest("archived", draft.identity)
        return self._context.journal.remembered(self._lookup.type.table, [identity]).get(identity)

    def _compare(self, draft: Draft) -> None:
        record, cells = draft.record, draft.row.cells
        exists = record is not None or self._is_blind(draft)
        # The key is never sent to a record that has it. A secondary email would replace the primary.
        draft.given = [
            each
            for each in self._rules.given(cells, exists=exists)
            if not exists or each[0] is not draft.key_field
        ]
        if record and record.id in self._context.confirmed:
            draft.given = []
        draft.differing = draft.given
        if record is None or not self._options.compare:
            return
        draft.differing = [
            (each, cell)
            for each, cell in draft.given
            if not each.holds(cell, record.properties.get(each.name))
        ]
        exported, dated = self._exported_at, self._layout.exported
        if draft.differing and dated and (cell := dated.cell(cells)) is not None:
            value = dated.value(cell)
            exported = value if isinstance(value, datetime) else None
        draft.exported = exported and exported.astimezone(UTC)
        if draft.differing and exported and parse(record.updated_at, Type.TIMESTAMP) > exported:
            draft.stale = True
            by_id = draft.key_field is not None and draft.key_field.column == ID
            if by_id and str(record.id) != draft.key and not self._options.overwrite:
                raise RowError(
                    f"Since the export, it has been merged into {record.id}. To write to that, use --overwrite."
                )

    async def _drop_untouched(self, drafts: list[Draft]) -> None:
        """An old export's cells differ also where others have edited. History tells which are the user's."""
        client, object_type = self._context.catalog.client, self._lookup.type

        async def check(part: Sequence[Draft]) -> None:
            names = sorted({each.name for draft in part for each, _ in draft.differing})
            ids = list({draft.record.id for draft in part if draft.record})
            batch = await records.batch_read(client, object_type, ids, (), history=names)
            histories = {record.id: record.history or {} for record in batch.results}

            def narrow(draft: Draft) -> None:
                assert draft.record is not None
                assert draft.exported is not None
                if draft.record.id not in histories:
                    raise RowError("The record was deleted or merged just now.")
                edited = self._rules.edited(
                    draft.differing,
                    draft.record.properties,
                    histories[draft.record.id],
                    draft.exported,
                    self._context.pushed.get((draft.record.id, draft.exported), {}),
                )
                draft.given = [each for each in draft.given if each in edited or each not in draft.differing]
                draft.differing = edited

            _each(part, narrow)

        await tasks.gather(map(check, tasks.chunks(drafts, HISTORY_PAGE)))

    def _conclude(self, draft: Draft, targets: dict[tuple[int, str], list[int]], existing: Existing) -> None:
        record, key, options, number = draft.record, draft.key_field, self._options, draft.row.number
        if record and options.mode == "archive":
            write = Write(
                f"id {record.id}", "archive", record.id, identities=[digest("archived", draft.identity)]
            )
            draft.line = Line(number, "archived", record.id, "", write)
            return
        blind = self._is_blind(draft)
        links, note = self.targets.links(draft.wanted, targets, new=record is None and not blind)
        current = record.properties if record and options.compare else None
        values = draft.values if draft.values is not None else self._rules.texts(draft.differing, current)
        if record or (blind and key and key.column == ID):
            id_ = record.id if record else int(draft.key)
            write = Write(
                f"id {id_}",
                "update",
                id_,
                values,
                links=still_needed(id_, links, existing),
                exported=draft.exported,
            )
            if current is not None:
                # Cells that agree with HubSpot are listed too, since they overrule an earlier row's.
                write.old = {
                    name: current.get(name) or ""
                    for name in (*(each.name for each, _ in draft.given), *values)
                }
        else:
            write = Write(
                draft.identity,
                "upsert" if blind else "create",
                None,
                values,
                links=links,
                identities=[draft.identity],
            )
            if key and self._lookup.is_unique(key.column):
                write.key = key.name, draft.key
            elif draft.key:
                # So that it is known too when its results file is pushed, which has lost the key's flag.
                draft.values = values
                write.identities.append(digest(self._content(draft), 1))
        draft.line = Line(number, "unchanged", write.id, note, write)
