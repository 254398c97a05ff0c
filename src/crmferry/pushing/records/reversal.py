"""The inverse of each write. It takes back whatever is still as the push left it, and names the rest."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from crmferry import tasks
from crmferry.catalog.labels import PIPELINE_OF_STAGE
from crmferry.catalog.schema import Type
from crmferry.catalog.values import parse
from crmferry.errors import RefusedError, ScopeError
from crmferry.hubspot import associations
from crmferry.hubspot.records import PAGE, Record
from crmferry.hubspot.types import ObjectType
from crmferry.hubspot.writes import LIFECYCLE, Answer
from crmferry.pushing.journal import Entry
from crmferry.pushing.plan import Write
from crmferry.pushing.records.history import AT_CREATION, past_of
from crmferry.pushing.records.links import PRIMARY, OnLinks, types_between
from crmferry.pushing.records.lookup import Lookup, created_at, updated_at
from crmferry.pushing.records.operations import Archive, Update
from crmferry.pushing.records.table import ObjectTable, describe_link, name_of, naming
from crmferry.pushing.sameness import bare_host, same
from crmferry.pushing.sending import Outcome, Sorted
from crmferry.reading.links import read_links

_WORK = ("deals", "tickets", "quotes", "leads", "line_items")
# HubSpot itself links a contact to the company whose domain its address is at.
_ADDRESSES = {"contacts": "email", "companies": "domain"}


def _together(names: Iterable[str]) -> list[list[str]]:
    """The cells in groups that go back together or not at all, as a stage does with its pipeline."""
    groups: dict[str, list[str]] = {}
    for name in names:
        groups.setdefault(PIPELINE_OF_STAGE.get(name, name), []).append(name)
    return list(groups.values())


class Restore(Update):
    def __init__(self, table: ObjectTable, run: str) -> None:
        super().__init__(table, allow_backward=True)
        self._run = run
        self._unmade: set[str] = set()

    def invert(self, entry: Entry, undone: Sequence[Write]) -> Write | None:
        """`undone` is what earlier undos of the run did to the record."""
        write, restored = entry.write, {name for each in undone for name in each.values}
        values = {name: old for name, old in (write.old or {}).items() if name not in restored}
        if not entry.done:
            self._unmade.add(write.unit)
        old = {name: write.values[name] for name in values}
        inverse = Write(
            write.unit, "update", write.id, write.name, values=values, old=old, updated_at=write.updated_at
        )
        return inverse if values else None

    async def after_merges(self, writes: Sequence[Write], found: dict[int, Record]) -> list[Write]:
        """A merge may give a record a new id. It is still the same record if its history has our write."""
        moved = [write for write in writes if write.id in found and found[write.id].id != write.id]
        names = sorted({name for write in moved for name in write.values})
        survivors = await self.table.lookup.by_id((write.id or 0 for write in moved), history=names)
        followed = {}
        for write in moved:
            survivor = survivors.get(write.id or 0)
            if survivor and survivor.id not in found and self._has_had(survivor, write):
                found[survivor.id] = found[write.id or 0]
                followed[write.unit] = replace(write, id=survivor.id)
        return [followed.get(write.unit, write) for write in writes]

    def _has_had(self, record: Record, write: Write) -> bool:
        def has_had(name: str, before: str) -> bool:
            pasts, column = past_of(record, name), self.table.columns[name]
            return any(
                new.at == write.updated_at and same(old and old.value, before, column)
                for old, new in zip([None, *pasts], pasts, strict=False)
            )

        return all(has_had(name, before) for name, before in write.values.items())

    def still_due(self, write: Write, record: Record) -> tuple[dict[str, str], list[Outcome]]:
        values: dict[str, str] = {}
        left = []
        for names in _together(write.values):
            if reasons := list(filter(None, (self._obstacle(write, record, name) for name in names))):
                left += [Outcome(write, "rejected", reason) for reason in reasons]
            elif not all(self.has(record, name, write.values[name]) for name in names):
                values |= {name: write.values[name] for name in names}
        # A write that is not known to have been made has left nothing that is not still there.
        return values, [] if write.unit in self._unmade else left

    def _obstacle(self, write: Write, record: Record, name: str) -> str | None:
        table, before, pushed = self.table, write.values[name], (write.old or {})[name]
        now, label = record.properties.get(name), table.label(name)
        if name not in table.columns:
            return f"The property {name} is gone. Before the push it was {table.shown(name, before)}."
        # A lifecycle stage is blank for a moment on its way back, and a crash can leave it so.
        if self.has(record, name, pushed) or (name == LIFECYCLE and not now):
            return None
        if later := self._later_run(record, name):
            return f"{label} has been changed since by run {later}, to {table.shown(name, now)}. Undo that first."
        if self.has(record, name, before):
            return None
        return (
            f"{label} has been edited since, to {table.shown(name, now)}. "
            f"Before the push it was {table.shown(name, before)}."
        )

    def _later_run(self, record: Record, name: str) -> str | None:
        """The push after ours that gave the cell its value."""
        done = self.table.journal.done_to(self.table.type.table, [record.id])[record.id]
        last = next((entry for entry in reversed(done) if name in entry.write.values), None)
        is_later = (
            last and not last.undoes and any(entry.run == self._run for entry in done[: done.index(last)])
        )
        return last.run if last and is_later and self.has(record, name, last.write.values[name]) else None

    def apart(self, write: Write) -> list[Write]:
        groups = _together(write.values)
        if len(groups) == 1:
            return []
        return [
            replace(
                write,
                unit=f"{write.unit} {names[0]}",
                values={name: write.values[name] for name in names},
                old={name: (write.old or {})[name] for name in names},
            )
            for names in groups
        ]


class Retract(Archive):
    """Archives a record that the push created, unless someone has worked on it since."""

    def __init__(
        self, table: ObjectTable, run: str, writable: Sequence[str], targets: Sequence[ObjectType]
    ) -> None:
        super().__init__(table)
        self._run = run
        self._writable = writable
        self._targets = targets

    @classmethod
    async def of(cls, table: ObjectTable, run: str) -> "Retract":
        catalog = table.catalog

        async def may_have_links(target: ObjectType) -> bool:
            return (await catalog.access(target)).has_records and await catalog.can_link(table.type, target)

        worked_with = {
            *_WORK,
            *(_ADDRESSES.keys() - {table.type.table} if table.type.table in _ADDRESSES else ()),
        }
        kinds = [each for each in await catalog.types() if each.activity or each.table in worked_with]
        kinds = [] if table.type.activity else kinds
        usable = await tasks.gather(map(may_have_links, kinds))
        writable = [
            each.name for each in await catalog.properties(table.type) if not (each.read_only or each.hidden)
        ]
        return cls(table, run, writable, [each for each, yes in zip(kinds, usable, strict=True) if yes])

    def invert(self, entry: Entry, undone: Sequence[Write]) -> Write | None:
        write = entry.write
        if any(each.action == "archive" for each in undone):
            return None
        return Write(
            f"id {write.id}",
            "archive",
            write.id,
            write.name,
            premises=write.values,
            links=write.links,
            updated_at=write.updated_at,
        )

    def reads(self, writes: Sequence[Write]) -> int:
        return len(self._targets) + math.ceil(len(writes) / PAGE)

    async def check(self, writes: Sequence[Write], *, tried: bool) -> Sorted:
        table = self.table
        linked = await self._given_links(writes)
        names = {*self._writable, *naming(table.type), *(name for write in writes for name in write.premises)}
        found = await table.lookup.by_id((write.id or 0 for write in writes), sorted(names))
        filled, later = await self._given_values(writes, found), self._later_runs(found)
        outcomes, due = [], []
        for write in writes:
            record = found.get(write.id or 0)
            if record is None:
                outcomes.append(Outcome(write, "archived" if tried else "unchanged"))
                continue
            write = replace(write, name=name_of(table.type, record.properties))
            edited = [table.label(name) for name in write.premises if self._is_edited(write, record, name)]
            if record.id != write.id or record.merged_ids:
                reason = f"It has been merged with another record, and is now {record.id}."
            elif record.id in later:
                reason = (
                    f"The push created it, but run {later[record.id]} has changed it since. Undo that first."
                )
            elif edited:
                reason = f"The push created it, but someone has since edited its {' and '.join(edited)}."
            elif work := filled.get(record.id) or linked.get(record.id):
                reason = f"The push created it, but it has since been given {work}."
            else:
                due.append(write)
                continue
            outcomes.append(Outcome(write, "rejected", reason))
        return outcomes, due

    def _later_runs(self, ids: Collection[int]) -> dict[int, str]:
        """The last push that has updated each record, and has not been undone. It may hide someone's edit."""
        later = {}
        for id_, done in self.table.journal.done_to(self.table.type.table, ids).items():
            past = {self._run, *(each.undoes for each in done)}
            for each in done:
                if each.write.action == "update" and not (each.undoes or each.undone or each.run in past):
                    later[id_] = each.run
        return later

    def _is_edited(self, write: Write, record: Record, name: str) -> bool:
        if name not in self.table.columns or updated_at(record) == write.updated_at:
            return False
        return not same(record.properties.get(name), write.premises[name], self.table.columns[name])

    async def _given_links(self, writes: Sequence[Write]) -> dict[int, str]:
        table, ids = self.table, [write.id or 0 for write in writes]
        links = await read_links(table.catalog.client, table.type, ((each, ids) for each in self._targets))
        ours = {(write.id, link.table, link.id) for write in writes for link in write.links}
        theirs = [(id_, other, end) for id_, other, end, *_ in links.rows if (id_, other, end) not in ours]
        for id_, done in table.journal.done_to(table.type.table, {id_ for id_, *_ in theirs}).items():
            ours.update(
                (id_, link.table, link.id)
                for each in done
                if each.run == self._run
                for link in each.write.links
            )
        theirs = [each for each in theirs if each not in ours]
        by_address = [(id_, other, end) for id_, other, end in theirs if other in _ADDRESSES]
        if by_address:
            near = await self._domains(table.type.table, [id_ for id_, _, _ in by_address])
            far = await self._domains(by_address[0][1], [end for _, _, end in by_address])
            ours.update(each for each in by_address if near.get(each[0], "") == far.get(each[2]))
        return {
            id_: f"a link to {other} {end}" for id_, other, end in theirs if (id_, other, end) not in ours
        }

    async def _domains(self, table: str, ids: Iterable[int]) -> dict[int, str]:
        catalog, name = self.table.catalog, _ADDRESSES[table]
        found = await Lookup(catalog, await catalog.type_of(table), self.table.journal).by_id(ids, [name])
        addresses = {id_: record.properties.get(name) or "" for id_, record in found.items()}
        return {id_: host for id_, each in addresses.items() if (host := bare_host(each.rpartition("@")[2]))}

    async def _given_values(self, writes: Sequence[Write], found: Mapping[int, Record]) -> dict[int, str]:
        """The properties that the push did not write, and that a person or an integration has filled."""
        more = {}
        for write in writes:
            record = found.get(write.id or 0)
            if record and updated_at(record) != write.updated_at:
                names = [
                    name
                    for name in self._writable
                    if record.properties.get(name) and name not in write.premises
                ]
                if names:
                    more[record.id] = names
        history = sorted({name for names in more.values() for name in names})
        given = {}
        for id_, record in (await self.table.lookup.by_id(more, history=history)).items():
            if theirs := [self.table.label(name) for name in more[id_] if _is_work(record, name)]:
                given[id_] = " and ".join(theirs[:5])
        return given


def _is_work(record: Record, name: str) -> bool:
    """Whether the property's value is neither HubSpot's own doing, nor a default that came with our create."""
    versions = (record.history or {}).get(name)
    if not versions:
        return False
    version = versions[0]
    age = parse(version.timestamp, Type.TIMESTAMP) - created_at(record)
    return not (version.automatic or (version.by_api and age <= AT_CREATION))


class RemoveLink(OnLinks):
    """A write whose link has the unlabelled type removes the link. Any other removes only its labels."""

    def invert(self, entry: Entry, undone: Sequence[Write]) -> Write | None:
        write = entry.write
        if any(each.action == "archive" or each.unit == write.unit for each in undone):
            return None
        return Write(write.unit, "unlink", write.id, write.name, links=write.links, premises=write.premises)

    async def check(self, writes: Sequence[Write], *, tried: bool) -> Sorted:
        existing, outcomes, due = await self.existing(writes), [], []
        for write in writes:
            [link] = write.links
            if (write.id or 0, link.table) not in existing:
                outcomes.append(
                    Outcome(write, "rejected", f"HubSpot did not say which links to {link.table} it has.")
                )
                continue
            there, added = (
                types_between(link, existing[write.id or 0, link.table]),
                {kind.key for kind in link.types},
            )
            ours = tuple(kind for kind in there if kind.label and kind.key in added)
            # HubSpot makes a record's first company its primary one by itself.
            theirs = [
                kind.label
                for kind in there
                if kind.label
                and kind.key not in added
                and (kind.category != "HUBSPOT_DEFINED" or (kind.primary and PRIMARY in write.premises))
            ]
            if there and _is_whole(write) and theirs:
                target = describe_link(replace(link, types=()))
                reason = f"Its link to {target} has been labelled {' and '.join(theirs)} since."
                outcomes.append(Outcome(write, "rejected", reason))
                if ours:
                    due.append(replace(write, unit=f"{write.unit} labels", links=[replace(link, types=ours)]))
            elif ours or (there and _is_whole(write)):
                due.append(write)
            else:
                outcomes.append(Outcome(write, "updated" if tried else "unchanged"))
        return outcomes, due

    async def send(self, writes: Sequence[Write]) -> Answer:
        catalog, source = self.table.catalog, self.table.type
        target = await catalog.type_of(writes[0].links[0].table)
        whole = [(write.id or 0, write.links[0].id) for write in writes if _is_whole(write)]
        labels = {
            (write.id or 0, write.links[0].id): write.links[0].types
            for write in writes
            if not _is_whole(write)
        }
        try:
            if whole:
                await associations.remove(catalog.client, source, target, whole)
            if labels:
                await associations.remove_labels(catalog.client, source, target, labels)
        except ScopeError:
            raise
        except RefusedError as error:
            return Answer(refusal=str(error))
        return Answer()


def _is_whole(write: Write) -> bool:
    return any(kind.label is None for kind in write.links[0].types)
