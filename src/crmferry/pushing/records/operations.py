"""Creating, updating and archiving records: what each must check, and how it reads HubSpot's answer."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from crmferry.catalog.values import EPOCH
from crmferry.hubspot import writes as api
from crmferry.hubspot.records import PAGE, Record
from crmferry.hubspot.writes import LIFECYCLE, Answer, Input, Written
from crmferry.pushing.plan import Write
from crmferry.pushing.records.history import landed
from crmferry.pushing.records.links import read_comparable
from crmferry.pushing.records.lookup import created_at, updated_at
from crmferry.pushing.records.matching import pair_alike, pair_named
from crmferry.pushing.records.table import ObjectTable, name_of, naming
from crmferry.pushing.sameness import alike, same
from crmferry.pushing.sending import Operation, Outcome, Sender, Sorted, parted

UNCONFIRMED = (
    "HubSpot's answer was lost, and it cannot yet tell whether this was created. "
    "Run the same command again in 15 minutes."
)
_ROUNDING = timedelta(milliseconds=1)


class _OnRecords(Operation):
    action: api.Action

    def __init__(self, table: ObjectTable) -> None:
        self.table = table

    async def send(self, writes: Sequence[Write]) -> Answer:
        by = writes[0].key[0] if writes[0].key and self.action == "upsert" else None
        inputs = [
            Input(
                write.values,
                write.key[1] if by and write.key else str(write.id),
                [(link.id, link.types) for link in write.links],
            )
            for write in writes
        ]
        return await api.write(self.table.catalog.client, self.table.type, self.action, inputs, by)


def _as_stored(write: Write, record: Record) -> Write:
    """The write with the record's id and date, and its values as HubSpot has spelled them."""
    values = {name: record.properties.get(name, sent) or "" for name, sent in write.values.items()}
    return replace(write, id=record.id, values=values, updated_at=updated_at(record))


def why_absent(write: Write, record: Record | None) -> str | None:
    """Why the write's id no longer leads to a record of its own."""
    if record is None:
        return "The record has been archived or deleted since."
    return None if record.id == write.id else f"It has since been merged into {record.id}."


class Create(_OnRecords):
    action = "create"
    repeatable = False

    def reads(self, writes: Sequence[Write]) -> int:
        # HubSpot itself refuses a second record with a unique value.
        return int(any(write.sought for write in writes))

    async def check(self, writes: Sequence[Write], *, tried: bool) -> Sorted:
        sought = [write.sought for write in writes if write.sought]
        column = self.table.columns[sought[0][0]]
        found = await self.table.lookup.find(column, {value for _, value in sought})
        outcomes, due = [], []
        for write in writes:
            if write.sought and (holders := found.get(write.sought[1])):
                message = f"Record {holders[0].id} has been given this {column.name} since. Push again to update it."
                outcomes.append(Outcome(write, "rejected", message))
            else:
                due.append(write)
        return outcomes, due

    async def confirm(self, writes: Sequence[Write], answer: Answer, first_sent: datetime | None) -> Sorted:
        """A create is never sent again from here. One that is left open is `unconfirmed`, and is looked for later."""
        accepted = {at: write for at, write in enumerate(writes) if at not in answer.rejected}
        paired = await self._pair(accepted, answer.results, all_answered=len(accepted) == len(answer.results))
        # HubSpot may make a record, and yet refuse its link.
        spare = _others(answer.results, paired)
        paired |= await self._pair({at: writes[at] for at in answer.rejected}, spare, all_answered=False)
        missing = sum(write.unit not in paired for write in accepted.values())
        reasons = " ".join(dict.fromkeys(answer.unplaced))
        all_explained = missing <= len(answer.unplaced) and not _others(answer.results, paired)

        outcomes = []
        for at, write in enumerate(writes):
            record, refusal = paired.get(write.unit), answer.rejected.get(at)
            if record and refusal:
                message = f"The record was created, but HubSpot refused a part: {refusal}"
                outcomes.append(Outcome(_as_stored(write, record), "rejected", message, partly=True))
            elif record:
                outcomes.append(Outcome(_as_stored(write, record), "created"))
            elif refusal is not None or all_explained:
                outcomes.append(Outcome(write, "rejected", refusal or reasons))
            else:
                said = f" HubSpot said of its batch: {reasons}" if reasons else ""
                outcomes.append(Outcome(write, "unconfirmed", UNCONFIRMED + said))
        return outcomes, []

    async def _pair(
        self, writes: Mapping[int, Write], results: Sequence[Written], *, all_answered: bool
    ) -> dict[str, Record]:
        table = self.table
        paired: dict[str, Record] = dict(pair_named(writes, results, table.columns))
        rest, records = (
            [each for each in writes.values() if each.unit not in paired],
            _others(results, paired),
        )
        if rest and records:
            links = None
            if len({tuple(write.links) for write in rest}) > 1:
                links = await read_comparable(table, records, rest)
            paired |= pair_alike(rest, records, table.columns, links)
            if all_answered and len(writes) == len(paired) + 1:  # HubSpot has rewritten a value
                [last] = (each for each in rest if each.unit not in paired)
                paired[last.unit] = _others(results, paired)[0]
        return paired


def _others(results: Sequence[Written], paired: Mapping[str, Record]) -> list[Written]:
    taken = {record.id for record in paired.values()}
    return [each for each in results if each.id not in taken]


class Update(_OnRecords):
    action: api.Action = "update"

    def __init__(self, table: ObjectTable, *, allow_backward: bool = False) -> None:
        super().__init__(table)
        self._allow_backward = allow_backward

    def reads(self, writes: Sequence[Write]) -> int:
        return int(any(write.old is not None for write in writes))

    async def check(self, writes: Sequence[Write], *, tried: bool) -> Sorted:
        table, outcomes, due = self.table, [], []
        if tried:
            made = await landed(table, [(write, write.updated_at or EPOCH) for write in writes])
            outcomes = [Outcome(write, "updated") for write in made]
            units = {write.unit for write in made}
            writes = [write for write in writes if write.unit not in units]
        names = {name for write in writes for name in (*write.values, *write.premises)}
        await table.learn_labels(names)
        found = await table.lookup.by_id(
            (write.id or 0 for write in writes), sorted({*names, *naming(table.type)})
        )
        for write in await self.after_merges(writes, found):
            record = found.get(write.id or 0)
            if record is None or record.id != write.id:
                outcomes.append(Outcome(write, "rejected", why_absent(write, record) or ""))
                continue
            write = replace(write, name=name_of(table.type, record.properties), updated_at=updated_at(record))
            values, verdicts = self.still_due(write, record)
            outcomes += verdicts
            if values:
                old = {name: record.properties.get(name) or "" for name in values}
                due.append(replace(write, values=values, old=old))
        return outcomes, due

    async def after_merges(self, writes: Sequence[Write], found: dict[int, Record]) -> Sequence[Write]:
        """A plan is not followed into a merge, since the survivor may be another person or company."""
        return writes

    def has(self, record: Record, name: str, value: str | None) -> bool:
        return same(record.properties.get(name), value, self.table.columns[name])

    def still_due(self, write: Write, record: Record) -> tuple[dict[str, str], list[Outcome]]:
        """The values that are still to be sent, and what became of the others."""
        table, planned = self.table, write.values
        for name, was in ((write.old or {}) | write.premises).items():
            if not self.has(record, name, was) and not (
                name in planned and self.has(record, name, planned[name])
            ):
                message = (
                    f"{table.label(name)}: since the plan was made, someone else has changed it from "
                    f"{table.shown(name, was)} to {table.shown(name, record.properties.get(name))}. "
                    "Nothing was written for this row."
                )
                return {}, [Outcome(write, "rejected", message)]
        if all(self.has(record, name, value) for name, value in planned.items()):
            return {}, [Outcome(write, "unchanged", "Someone else has just made the same change.")]
        return planned, []

    async def confirm(self, writes: Sequence[Write], answer: Answer, first_sent: datetime | None) -> Sorted:
        outcomes, accepted = parted(writes, answer)
        answers = pair_named(accepted, answer.results, self.table.columns)
        not_shown = [write for write in accepted.values() if not _shows_all(answers.get(write.unit), write)]
        records: dict[str, Record] = {**answers, **await self._read_back(not_shown)}
        # An upsert's answer may name neither the input nor its key, so only the id that was read back tells.
        by_id = {result.id: result for result in answer.results}
        answers |= {unit: by_id[record.id] for unit, record in records.items() if record.id in by_id}

        made, unsure = [], []
        for write in accepted.values():
            record = records.get(write.unit)
            if record and (
                write.unit in answers or (self.action == "update" and not self._differing(write, record))
            ):
                made.append(write)
            else:
                unsure.append(write)
        if self._allow_backward:
            records |= await self._move_back(made, records)
        for write in made:
            record = records[write.unit]
            ignored = [
                name for name in self._differing(write, record) if self._was_ignored(write, record, name)
            ]
            new = self.action == "upsert" and _is_new(record, answers.get(write.unit), first_sent)
            outcomes.append(self._outcome(_as_stored(write, record), ignored, new=new))
        return outcomes, unsure

    async def _move_back(self, writes: Sequence[Write], records: Mapping[str, Record]) -> dict[str, Record]:
        """A lifecycle stage goes backward only by way of being cleared. Returns the records that were moved."""
        stuck = {
            write.unit: replace(write, id=records[write.unit].id)
            for write in writes
            if LIFECYCLE in self._differing(write, records[write.unit])
        }
        if not stuck:
            return {}
        sender, update = Sender(self.table.catalog.client, None), Update(self.table)

        def step(write: Write, old: str | None, new: str) -> Write:
            return Write(write.unit, "update", write.id, values={LIFECYCLE: new}, old={LIFECYCLE: old or ""})

        clears = [step(write, records[unit].properties.get(LIFECYCLE), "") for unit, write in stuck.items()]
        cleared = [stuck[each.write.unit] for each in await sender.apply(update, clears) if each.made]
        moves = await sender.apply(update, [step(each, "", each.values[LIFECYCLE]) for each in cleared])
        refused = [stuck[each.write.unit] for each in moves if each.failed]
        await sender.apply(
            update, [step(each, "", records[each.unit].properties.get(LIFECYCLE) or "") for each in refused]
        )
        return await self._read_back(cleared)

    def _differing(self, write: Write, record: Record) -> list[str]:
        def took(name: str, sent: str) -> bool:
            stored, column = record.properties.get(name), self.table.columns[name]
            return stored == sent or alike(stored, column) == alike(sent, column)

        return [name for name, sent in write.values.items() if not took(name, sent)]

    def _was_ignored(self, write: Write, record: Record, name: str) -> bool:
        # Any other value than ours or the old one is HubSpot's way of spelling ours.
        return name == LIFECYCLE or bool(write.old and self.has(record, name, write.old[name]))

    async def _read_back(self, writes: Sequence[Write]) -> dict[str, Record]:
        lookup, names = self.table.lookup, sorted({name for write in writes for name in write.values})
        by_id = await lookup.by_id((write.id for write in writes if write.id), names)
        found = {write.unit: by_id[write.id] for write in writes if write.id in by_id}
        keyed = {write.key[1]: write for write in writes if write.key and not write.id}
        if keyed:
            name = next(write.key[0] for write in keyed.values() if write.key)
            holders = await lookup.find(self.table.columns[name], keyed, names)
            found |= {keyed[key].unit: records[0] for key, records in holders.items()}
        return found

    def _outcome(self, write: Write, ignored: Sequence[str], *, new: bool) -> Outcome:
        write = replace(write, action="create" if new else "update")
        if not ignored:
            return Outcome(write, "created" if new else "updated")
        labels = " and ".join(map(self.table.label, ignored))
        message = f"HubSpot ignored the new {labels}; any other cells were written."
        if LIFECYCLE in ignored and not self._allow_backward:
            message += " To move a lifecycle stage back, use --allow-backward."
        return Outcome(write, "rejected", message, partly=True)


class Upsert(Update):
    """Only for rows that are sent without a look, since it may land on a record whose old values are not known."""

    action = "upsert"


def _shows_all(answer: Written | None, write: Write) -> bool:
    return answer is not None and write.values.keys() <= answer.properties.keys()


def _is_new(record: Record, answer: Written | None, first_sent: datetime | None) -> bool:
    """Whether an upsert created the record, perhaps in an earlier try whose answer was lost."""
    if answer and answer.new:
        return True
    return first_sent is not None and created_at(record) >= first_sent - _ROUNDING


class Archive(_OnRecords):
    action = "archive"

    def reads(self, writes: Sequence[Write]) -> int:
        return math.ceil(len(writes) / PAGE)

    async def check(self, writes: Sequence[Write], *, tried: bool) -> Sorted:
        found = await self.table.lookup.by_id(write.id or 0 for write in writes)
        outcomes, due = [], []
        for write in writes:
            record = found.get(write.id or 0)
            if record is None:
                message = "" if tried else "Someone else has just archived it."
                outcomes.append(Outcome(write, "archived" if tried else "unchanged", message))
            elif record.id != write.id or updated_at(record) != write.updated_at:
                reason = why_absent(write, record) or "It has been edited since the plan was made."
                outcomes.append(Outcome(write, "rejected", reason))
            else:
                due.append(write)
        return outcomes, due

    async def confirm(self, writes: Sequence[Write], answer: Answer, first_sent: datetime | None) -> Sorted:
        outcomes, accepted = parted(writes, answer)
        alive = await self.table.lookup.by_id(write.id or 0 for write in accepted.values())
        outcomes += [Outcome(write, "archived") for write in accepted.values() if write.id not in alive]
        return outcomes, [write for write in accepted.values() if write.id in alive]
