"""Works out what each write did, from HubSpot's answer, and reads back what the answer leaves open."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from crmferry.catalog.account import Catalog
from crmferry.hubspot.records import Record
from crmferry.hubspot.writes import LIFECYCLE, Written
from crmferry.pushing.plan import Action, Write
from crmferry.pushing.records.columns import Columns
from crmferry.pushing.records.existing_links import read_comparable
from crmferry.pushing.records.lookup import Lookup, created_at
from crmferry.pushing.records.matching import pair_alike, pair_named
from crmferry.pushing.sameness import alike, same
from crmferry.summaries.push import Status

_ROUNDING = timedelta(milliseconds=1)


class Outcome(NamedTuple):
    write: Write
    status: Status
    message: str = ""

    @property
    def failed(self) -> bool:
        return self.status in ("rejected", "unconfirmed")


@dataclass
class Confirmer:
    catalog: Catalog
    lookup: Lookup
    columns: Columns
    move_back: Callable[[Write], Awaitable[None]] | None
    """Forces a lifecycle stage that HubSpot has ignored, if that is allowed."""

    async def confirm(
        self,
        action: Action,
        writes: Mapping[int, Write],
        results: Sequence[Written],
        first_sent: datetime | None,
    ) -> tuple[list[Outcome], list[Write]]:
        """The outcomes that are certain, and the writes that are worth sending again, which a create never is.

        `writes` are by position in their batch. `first_sent` is given if this was not their first try.
        """
        if action == "create":
            return await self._creates(writes, results), []
        if action == "archive":
            return await self._archives(list(writes.values()))
        return await self._updates(writes, results, first_sent)

    async def _creates(self, writes: Mapping[int, Write], results: Sequence[Written]) -> list[Outcome]:
        paired: dict[str, Record] = dict(pair_named(writes, results, self.columns))

        def unpaired() -> tuple[list[Write], list[Written]]:
            taken = {record.id for record in paired.values()}
            rest = [each for each in writes.values() if each.unit not in paired]
            return rest, [each for each in results if each.id not in taken]

        rest, records = unpaired()
        if rest and records:
            links = None
            if len({tuple(write.links) for write in rest}) > 1:
                links = await read_comparable(self.catalog, self.lookup.type, records, rest)
            paired |= pair_alike(rest, records, self.columns, links)
            if len(writes) == len(results) == len(paired) + 1:  # HubSpot has rewritten a value
                rest, records = unpaired()
                paired[rest[0].unit] = records[0]
        made = (write for write in writes.values() if write.unit in paired)
        return [Outcome(_as_stored(write, paired[write.unit]), "created") for write in made]

    async def _archives(self, writes: Sequence[Write]) -> tuple[list[Outcome], list[Write]]:
        alive = await self.lookup.by_id(write.id for write in writes if write.id)
        outcomes = [Outcome(write, "archived") for write in writes if write.id not in alive]
        return outcomes, [write for write in writes if write.id in alive]

    async def _updates(
        self, writes: Mapping[int, Write], results: Sequence[Written], first_sent: datetime | None
    ) -> tuple[list[Outcome], list[Write]]:
        answers = pair_named(writes, results, self.columns)
        not_shown = [write for write in writes.values() if not _shows_all(answers.get(write.unit), write)]
        records: dict[str, Record] = {**answers, **await self._read_back(not_shown)}
        # An upsert's answer may name neither the input nor its key, so only the id that was read back tells.
        by_id = {result.id: result for result in results}
        answers |= {unit: by_id[record.id] for unit, record in records.items() if record.id in by_id}

        outcomes, unsure = [], []
        for write in writes.values():
            record, answer = records.get(write.unit), answers.get(write.unit)
            differing = self._differing(write, record) if record else []
            if record is None or (answer is None and (differing or write.action == "upsert")):
                unsure.append(write)
                continue
            if LIFECYCLE in differing and self.move_back:
                moved = replace(write, id=record.id)
                await self.move_back(moved)
                record = (await self._read_back([moved])).get(write.unit, record)
            ignored = [name for name in differing if self._was_ignored(write, record, name)]
            new = write.action == "upsert" and _is_new(record, answer, first_sent)
            outcomes.append(_updated(_as_stored(write, record), ignored, new=new))
        return outcomes, unsure

    def _differing(self, write: Write, record: Record) -> list[str]:
        return [name for name, sent in write.values.items() if not self._took(record, name, sent)]

    def _took(self, record: Record, name: str, sent: str) -> bool:
        stored = record.properties.get(name)
        return stored == sent or alike(stored, self.columns[name]) == alike(sent, self.columns[name])

    def _was_ignored(self, write: Write, record: Record, name: str) -> bool:
        if self._took(record, name, write.values[name]):
            return False
        if name == LIFECYCLE:
            return True
        # Any other value than ours or the old one is HubSpot's way of spelling ours.
        return bool(write.old and same(record.properties.get(name), write.old[name], self.columns[name]))

    async def _read_back(self, writes: Sequence[Write]) -> dict[str, Record]:
        names = sorted({name for write in writes for name in write.values})
        by_id = await self.lookup.by_id((write.id for write in writes if write.id), names)
        found = {write.unit: by_id[write.id] for write in writes if write.id in by_id}
        keyed = {write.key[1]: write for write in writes if write.key and not write.id}
        if keyed:
            name = next(write.key[0] for write in keyed.values() if write.key)
            holders = await self.lookup.find(self.columns[name], keyed, names)
            found |= {keyed[key].unit: records[0] for key, records in holders.items()}
        return found


def _shows_all(answer: Written | None, write: Write) -> bool:
    return answer is not None and write.values.keys() <= answer.properties.keys()


def _is_new(record: Record, answer: Written | None, first_sent: datetime | None) -> bool:
    """Whether an upsert created the record, perhaps in an earlier try whose answer was lost."""
    if answer and answer.new:
        return True
    return first_sent is not None and created_at(record) >= first_sent - _ROUNDING


def _as_stored(write: Write, record: Record) -> Write:
    """The write with the record's id, and its values as HubSpot has spelled them."""
    values = {name: record.properties.get(name, sent) or "" for name, sent in write.values.items()}
    return replace(write, id=record.id, values=values)


def _updated(write: Write, ignored: Sequence[str], *, new: bool) -> Outcome:
    write = replace(write, action="create" if new else "update")
    if not ignored:
        return Outcome(write, "created" if new else "updated")
    message = f"HubSpot ignored the new {' and '.join(ignored)}; any other cells were written."
    if LIFECYCLE in ignored:
        message += " To move a lifecycle stage back, use --allow-backward."
    return Outcome(write, "rejected", message)
