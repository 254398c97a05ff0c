"""Finds each row's record, and decides the rows that the mode then leaves nothing to do for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from crmferry import tasks
from crmferry.catalog.schema import ID, Column
from crmferry.hubspot.records import Record
from crmferry.pushing.fields import RowError
from crmferry.pushing.records.context import Context
from crmferry.pushing.records.draft import Draft, each_open
from crmferry.pushing.records.layout import Layout
from crmferry.pushing.records.settling import UNCONFIRMED, Fates
from crmferry.pushing.worksheet import Line

_Found = Mapping[Column, Mapping[str, list[Record]]]
"""The records that have each key, by the key's column."""


class RecordFinder:
    def __init__(self, context: Context, layout: Layout, fates: Fates, needed: Sequence[str]) -> None:
        self._context = context
        self._lookup = context.lookup
        self._mode = context.options.mode
        self._fates = fates
        self._needed = needed
        unique = (each for each in layout.values if self._lookup.is_unique(each.column))
        self._email = next((each for each in unique if each.name == "email"), None)

    async def find(self, drafts: Sequence[Draft]) -> None:
        remembered = self._remembered(drafts)
        found = await self._look_up(drafts, remembered)
        each_open(drafts, lambda draft: self._assign(draft, found, remembered.get(draft.identity)))

    def _remembered(self, drafts: Sequence[Draft]) -> dict[str, int]:
        """The records that earlier runs made of these rows, by identity."""
        even_with_key = self._mode in ("insert", "archive")
        identities = (draft.identity for draft in drafts if even_with_key or not draft.key_field)
        return self._context.journal.remembered(self._lookup.type.table, identities) | self._fates.created

    async def _look_up(self, drafts: Sequence[Draft], remembered: Mapping[str, int]) -> _Found:
        keys: defaultdict[Column, set[str]] = defaultdict(set)
        for draft in drafts:
            if draft.key_field:
                keys[draft.key_field.column].add(draft.key)
                continue
            if draft.identity in remembered:
                keys[ID].add(str(remembered[draft.identity]))
            if self._email and _email_of(draft):
                keys[self._email.column].add(_email_of(draft))
        parts = await tasks.gather(
            self._lookup.find(column, wanted, self._needed) for column, wanted in keys.items()
        )
        return dict(zip(keys, parts, strict=True))

    def _assign(self, draft: Draft, found: _Found, ours: int | None) -> None:
        """`ours` is the record that an earlier run made of this row."""
        key = draft.key_field
        matches = found[key.column].get(draft.key, []) if key else found.get(ID, {}).get(str(ours), [])
        if key and len(matches) > 1:
            ids = ", ".join(str(each.id) for each in matches[:10])
            raise key.error(f"records {ids} all have {draft.key}. Merge them, or use their ids.")
        if matches:
            draft.record = matches[0]
            self._check_present(draft, draft.record, ours)
            return
        if not key:
            self._check_email_is_free(draft, found)
        self._check_absent(draft)

    def _check_email_is_free(self, draft: Draft, found: _Found) -> None:
        if not self._email:
            return
        holders = found.get(self._email.column, {}).get(_email_of(draft))
        if holders:
            raise self._email.error(
                f"contact {holders[0].id} already has this address. Give its id to update it."
            )

    def _check_present(self, draft: Draft, record: Record, ours: int | None) -> None:
        if self._mode == "archive":
            if draft.led_to_survivor or (not draft.key_field and record.id != ours):
                raise RowError(
                    f"It has been merged into {record.id}, which may be another person or company. "
                    "Archive that by its own id."
                )
        elif not draft.key or (self._mode == "insert" and ours in (record.id, *record.merged_ids)):
            draft.line = self._context.already(draft.row.number, record.id, "An earlier run created it.")
        elif self._mode == "insert":
            raise RowError(f"Record {record.id} already exists. Use --mode upsert to update it.")

    def _check_absent(self, draft: Draft) -> None:
        archived = self._archived_id(draft) if self._mode == "archive" else None
        if draft.identity in self._fates.unknown:
            draft.line = Line(draft.row.number, "unconfirmed", None, UNCONFIRMED)
        elif archived:
            draft.line = self._context.already(draft.row.number, archived, "An earlier run archived it.")
        elif self._mode in ("update", "archive") or draft.by_id:
            name = draft.key_field.name if draft.key_field else "the source key"
            raise RowError(f"There is no record with {name} {draft.key}.")

    def _archived_id(self, draft: Draft) -> int | None:
        identity = draft.archived_identity
        return self._context.journal.remembered(self._lookup.type.table, [identity]).get(identity)


def _email_of(draft: Draft) -> str:
    return (draft.values or {}).get("email", "")
