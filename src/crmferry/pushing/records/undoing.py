"""Works out, and carries out, the reverse of a push to an object table."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.labels import PIPELINE_OF_STAGE
from crmferry.catalog.schema import Column
from crmferry.hubspot import associations
from crmferry.hubspot.associations import WRITE_BATCH, LinkType, Pair
from crmferry.hubspot.records import Record
from crmferry.hubspot.types import ObjectType
from crmferry.hubspot.writes import BATCH, LIFECYCLE
from crmferry.pushing.fields import alike, same
from crmferry.pushing.journal import Entry, Journal
from crmferry.pushing.plan import Action, Write
from crmferry.pushing.records.cells import quoted
from crmferry.pushing.records.later_work import later_work
from crmferry.pushing.records.layout import finder_for
from crmferry.pushing.records.lookup import Lookup
from crmferry.pushing.records.sender import Sender
from crmferry.pushing.records.settling import settle_earlier
from crmferry.pushing.records.targets import read_existing
from crmferry.summaries.push import LeftAlone, Status, UndoSummary


class Undoing:
    def __init__(
        self, catalog: Catalog, object_type: ObjectType, journal: Journal, summary: UndoSummary
    ) -> None:
        self._catalog = catalog
        self._journal = journal
        self._summary = summary
        self._lookup = Lookup(catalog, object_type, journal)
        self._columns: dict[str, Column] = {}
        self._restores: list[Write] = []
        self._archives: list[Write] = []
        self._created: dict[int, Write] = {}
        self._writable: list[str] = []
        self._with_more: dict[int, list[str]] = {}
        self._unlinks: defaultdict[str, list[Pair]] = defaultdict(list)
        self._unlabels: defaultdict[str, dict[Pair, Sequence[LinkType]]] = defaultdict(dict)
        self.in_doubt = 0

    def _leave(self, id_: int | None, reason: str) -> None:
        self._summary.left_alone.append(LeftAlone(id=id_, reason=reason))

    def _column(self, name: str) -> Column:
        return self._columns.get(name) or Column(name)

    async def plan(self, *, dry_run: bool) -> None:
        journal, run, summary = self._journal, self._summary.run, self._summary
        finder = await finder_for(self._catalog, self._lookup.type, sensitive=True)
        self._columns = {column.property_name: column for column in finder.columns if column.source}
        ordinary = await self._catalog.properties(self._lookup.type)
        self._writable = [each.name for each in ordinary if not (each.read_only or each.hidden)]
        fates = await settle_earlier(self._catalog, self._lookup, self._columns, dry_run=dry_run)
        doubtful = [entry for entry in journal.doubtful_creates(self._lookup.type.table) if entry.run == run]
        self.in_doubt = sum(entry.write.unit in fates.unknown for entry in doubtful)
        if self.in_doubt:
            self._leave(
                None,
                f"Whether {self.in_doubt:,} records were created is not yet known. Undo again in 15 minutes.",
            )

        await self._read(journal.entries(run, "update"), self._plan_restore)
        await self._read(journal.entries(run, "create"), self._plan_archive)
        if dry_run:
            await self._read((entry for entry in fates.made if entry.run == run), self._plan_archive)
        await self._spare_those_in_use()
        await self._plan_unlinks()
        summary.restored, summary.archived = len(self._restores), len(self._archives)
        summary.unlinked = sum(map(len, [*self._unlinks.values(), *self._unlabels.values()]))

        def count(action: Action) -> int:
            return sum(entry.write.old is None for entry in journal.entries(run, action))

        if archives := count("archive"):
            summary.irreversible.append(
                f"What it archived ({archives:,}) can be restored only from HubSpot's recycle bin, within 90 days."
            )
        if blind := count("update") + count("upsert"):
            summary.irreversible.append(
                f"Updates made with --no-compare cannot be undone, and there were {blind:,}."
            )

    async def _read(self, entries: Iterable[Entry], plan: Callable[[Write, Record], None]) -> None:
        async def read(writes: list[Write]) -> None:
            names = sorted(
                {name for write in writes for name in write.values}.union(
                    self._writable * (writes[0].action == "create")
                )
            )
            records = await self._lookup.by_id((write.id for write in writes if write.id), names)
            for write in (write for write in writes if write.id in records):
                record = records[write.id or 0]
                if record.id != write.id or (write.action == "create" and record.merged_ids):
                    self._leave(write.id, f"It has been merged with another record, and is now {record.id}.")
                else:
                    plan(write, record)

        writes = (
            entry.write
            for entry in entries
            if entry.write.id and (entry.write.action == "create" or entry.write.old is not None)
        )
        await tasks.for_each(tasks.batched(writes, BATCH), read, self._catalog.client.connections)

    def _plan_restore(self, write: Write, record: Record) -> None:
        values, edited = {}, set()
        for name, old in (write.old or {}).items():
            now, column = record.properties.get(name), self._column(name)
            if name not in self._columns or same(now, old, column):
                continue
            # A lifecycle stage is blank for a moment on its way back, and a crash can leave it so.
            if same(now, write.values[name], column) or (name == LIFECYCLE and not now):
                values[name] = old
            else:
                edited.add(name)
                self._leave(
                    record.id,
                    f"{name} has been edited since, to {quoted(now)}. Before the push it was {quoted(old)}.",
                )
        for stage, pipeline in PIPELINE_OF_STAGE.items():
            # A stage and its pipeline go back together or not at all.
            if edited & {stage, pipeline}:
                values = {name: old for name, old in values.items() if name not in (stage, pipeline)}
            elif stage in values and (write.old or {}).get(pipeline):
                values[pipeline] = (write.old or {})[pipeline]
        if values:
            ours = {name: record.properties.get(name) or "" for name in values}
            self._restores.append(Write(write.unit, "update", record.id, values, ours))

    def _plan_archive(self, write: Write, record: Record) -> None:
        edited = [
            name
            for name, ours in write.values.items()
            if name in self._columns
            and alike(record.properties.get(name), self._column(name)) != alike(ours, self._column(name))
        ]
        if edited:
            self._leave(record.id, f"The push created it, but {' and '.join(edited)} has been edited since.")
        else:
            self._archives.append(Write(write.unit, "archive", record.id))
            self._created[record.id] = write
            if more := [
                name for name in self._writable if record.properties.get(name) and name not in write.values
            ]:
                self._with_more[record.id] = more

    async def _spare_those_in_use(self) -> None:
        for id_, link in self._journal.links(self._summary.run):
            if id_ in self._created:
                self._created[id_].links.append(link)
        in_use = await later_work(self._catalog, self._lookup.type, self._created, self._with_more)
        for id_, work in in_use.items():
            self._leave(id_, f"The push created it, but it has since been given {work}.")
        self._archives = [write for write in self._archives if write.id not in in_use]

    async def _plan_unlinks(self) -> None:
        leaving = {write.id for write in self._archives}
        added = [(id_, link) for id_, link in self._journal.links(self._summary.run) if id_ not in leaving]
        existing = await read_existing(
            self._catalog, self._lookup.type, ((id_, link.table) for id_, link in added)
        )
        for id_, link in added:
            there = [
                kind
                for target in existing.get((id_, link.table), ())
                if target.id == link.id
                for kind in target.types
            ]
            ours, whole = {kind.key for kind in link.types}, any(kind.label is None for kind in link.types)
            # HubSpot makes a record's first company its primary one by itself.
            theirs = [
                kind.label
                for kind in there
                if kind.label and kind.key not in ours and kind.category != "HUBSPOT_DEFINED"
            ]
            labels = [kind for kind in there if kind.label and kind.key in ours]
            if there and whole and not theirs:
                self._unlinks[link.table].append((id_, link.id))
                continue
            if labels:
                self._unlabels[link.table][id_, link.id] = labels
            if there and whole:
                self._leave(
                    id_, f"Its link to {link.table} {link.id} has been labelled {' and '.join(theirs)} since."
                )

    async def apply(self) -> None:
        summary, client, source = self._summary, self._catalog.client, self._lookup.type

        def report(write: Write, status: Status, message: str) -> None:
            if status in ("rejected", "unconfirmed"):
                summary.restored -= write.action == "update"
                summary.archived -= write.action == "archive"
                self._leave(write.id, message)

        sender = Sender(self._catalog, self._lookup, self._columns, report, None, allow_backward=True)
        # Archives come first, since a new record may hold a unique value that an old one is to get back.
        for writes in (self._archives, self._restores):
            await tasks.for_each(tasks.chunks(writes, BATCH), sender.send, client.connections)
        calls: list[Callable[[], Awaitable[None]]] = []
        for table in self._unlinks.keys() | self._unlabels.keys():
            target, labels = await self._catalog.type_of(table), self._unlabels[table]
            calls += (
                partial(associations.remove, client, source, target, part)
                for part in tasks.chunks(self._unlinks[table], WRITE_BATCH)
            )
            calls += (
                partial(associations.remove_labels, client, source, target, dict(part))
                for part in tasks.batched(labels.items(), WRITE_BATCH)
            )
        await tasks.for_each(calls, lambda call: call(), client.connections)
