"""One adapter for every warehouse."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import reduce
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from dlt.pipeline.exceptions import PipelineStepFailed

from crmferry.catalog.schema import ID, SYNCED_AT, UNPARSED, Column, Table, Type, fitting_name
from crmferry.catalog.values import read_unparsed, spell_unparsed, tuples
from crmferry.destinations.base import Blocked
from crmferry.destinations.ledger.outbox import TableChange
from crmferry.destinations.parts import part_name, parts, rejoined, with_stamp
from crmferry.destinations.warehouse.clickhouse import ClickHouseStore
from crmferry.destinations.warehouse.failures import Explainer, settings_of
from crmferry.destinations.warehouse.kinds import WarehouseKind, kind_of
from crmferry.destinations.warehouse.lake import DeltaStore, IcebergStore
from crmferry.destinations.warehouse.loading import Load, Loader
from crmferry.destinations.warehouse.notes import Notes
from crmferry.destinations.warehouse.packages import NetChange, packages, padded
from crmferry.destinations.warehouse.postgres import PostgresStore
from crmferry.destinations.warehouse.sql import SqlStore
from crmferry.destinations.warehouse.store import KeyRange, TableStore
from crmferry.errors import UsageError

_CELLS_AT_ONCE = 2_000_000
_BYTES_AT_ONCE = 64 * 2**20
# How long the texts are shows only as they are read, so the ranges begin small.
_FIRST_IDS, _GROWTH = 500, 8


class DltWarehouse:
    def __init__(self, name: str, dataset: str) -> None:
        name = name.lower()
        kind = kind_of(name)
        if not re.fullmatch("[A-Za-z0-9_]{1,40}", dataset):
            raise UsageError(
                "Give --schema at most 40 letters, digits and underscores, which all warehouses take."
            )
        address = f"dlt:{name}"
        self.name = f"{address} (schema {dataset.lower()})"
        self._explained = Explainer(address, kind)
        with self._explained():
            self._loader = loader = Loader(kind, dataset.lower())
            client = loader.client()
            self._explained.learn_secrets(client.config)
            # Without the secrets, so that a new password does not cost the ledger.
            who = sorted(
                (key, value) for key, value, secret in settings_of(client.config.credentials) if not secret
            )
            self.identity = repr((address, dataset.lower(), client.config.data_location(), who))
        self._store = _store_of(kind, loader, client)
        # dlt shortens every name to the lesser of the two.
        longest = min(
            client.capabilities.max_identifier_length, client.capabilities.max_column_identifier_length
        )
        self.limits = replace(
            kind.limits, longest_name=min(longest, kind.limits.longest_name), plain_names=True
        )
        self._notes = Notes(self._store)

    def tables(self) -> dict[str, list[str]]:
        with self._explained():
            return self._store.tables()

    def drop(self, names: Collection[str]) -> None:
        with self._explained():
            self._store.drop(names)

    def check_unused(self, name: str) -> None:
        with self._explained():
            holders = self._store.holders(name) if isinstance(self._store, PostgresStore) else []
        if holders:
            raise Blocked.in_use(holders)

    def check_retype(self, table: str, column: Column) -> None:
        self.check_unused(part_name(table, column.part))
        with self._explained():
            obstacle = self._store.obstacle(part_name(table, column.part), column)
        if obstacle:
            raise Blocked(
                f"{self.name} says: {obstacle}. Drop what depends on the column, run a sync, and make it again."
            )

    def deliver(self, changes: Sequence[TableChange]) -> None:
        with self._explained():
            # A run clears columns before it writes any row.
            clearings = defaultdict(list)
            for change in changes:
                if change.op in ("clear", "retype"):
                    clearings[change.table.name].append(change)
            for of_table in clearings.values():
                self._clear(of_table)
            for package in packages(changes):
                try:
                    self._write(package)
                except PipelineStepFailed:
                    if not self._loader.limits_memory:
                        raise
                    # Long texts can need more than the limit. To write a package again is harmless.
                    self._loader.limits_memory = False
                    self._write(package)
            if any(map(_erases, changes)):
                tables = {change.table.name: change.table for change in changes}
                for part in chain(*map(parts, tables.values())):
                    self._store.drop_history(part.name)

    def _clear(self, changes: Sequence[TableChange]) -> None:
        table, there = changes[-1].table, self._store.tables()
        cleared: defaultdict[str, list[str]] = defaultdict(list)
        retyped: list[tuple[str, Column]] = []
        for change in changes:
            for name, part in change.cleared().items():
                if part and name in there.get(stored := part_name(table.name, part), ()):
                    cleared[stored].append(name)
                    if change.op == "retype":
                        retyped.append((stored, table.by_name[name]))
        # The stamps come first, since afterwards nothing would tell which records had a value.
        columns = {name for change in changes for name in change.cleared()}
        odd = _UnparsedValues(self._store, table, columns, self.limits.longest_name)
        unparsed = Table(table.name, (ID, UNPARSED))
        rest = unparsed.rows(odd.without_them())
        losing = [rest[ID.name].combine_chunks(), *(self._ids(*each) for each in cleared.items())]
        for stored in (each.name for each in parts(table) if each.name in there):
            self._stamp(stored, there[stored], pa.concat_arrays(losing), changes[-1].at)
        if rest.num_rows:
            self._store.write([Load(unparsed, [rest], merge=True, partial=True)])
        for stored, names in cleared.items():
            self._store.clear(stored, list(dict.fromkeys(names)))
        for stored, column in retyped:
            self._store.retype(stored, column)

    def _stamp(self, name: str, columns: Collection[str], ids: pa.Array, at: datetime) -> None:
        stamps = Table(name, (ID, SYNCED_AT))
        if len(ids) and len(ids := pc.filter(held := self._ids(name), pc.is_in(held, ids)).unique()):
            if SYNCED_AT.name not in columns:  # a further part from crmferry 0.1.0
                self._store.write([Load(stamps, ())])
            rows = pa.table(
                [ids, pa.repeat(pa.scalar(at, SYNCED_AT.type.arrow), len(ids))], schema=stamps.arrow
            )
            self._store.write([Load(stamps, [rows], merge=True, partial=True)])

    def _ids(self, name: str, filled: Sequence[str] = ()) -> pa.Array:
        return self._store.select(Table(name, (ID,)), filled=filled)[ID.name].combine_chunks()

    def _write(self, package: Sequence[NetChange]) -> None:
        there = self._store.tables()
        widened: list[Load] = []
        first: list[Load] = []
        further: list[Load] = []
        deletes: list[tuple[Table, pa.Table]] = []
        for net in package:
            for part in map(with_stamp, parts(net.table)):
                loads = first if part.name == net.table.name else further
                if part.name not in there:
                    loads.append(self._first_load(net, part, there))
                else:
                    if part.by_name.keys() - set(there[part.name]):
                        widened.append(Load(part, ()))
                    if net.has_rows:
                        loads.append(self._merge(net, part, there[part.name]))
                if net.deleted.num_rows and net.table.name in there:
                    deletes.append((part, net.deleted))
        # The dates are in the first part, and a rebuilt ledger takes them to vouch for the others.
        for loads in filter(None, (widened, further)):
            self._store.write(loads)
        if first or deletes:
            self._store.write(first, deletes)

    def _first_load(self, net: NetChange, part: Table, there: Collection[str]) -> Load:
        rows = net.rows(part)
        if net.table.name in there:  # a new part gets a row for each record
            ids = net.untouched(self._store.select(net.table.only([ID.name])))
            step = _CELLS_AT_ONCE // len(part.columns)
            rows = chain(rows, (padded(part, ids.slice(at, step)) for at in range(0, ids.num_rows, step)))
        return Load(part, rows, records=UNPARSED.name in net.table.by_name)

    def _merge(self, net: NetChange, part: Table, stored: Collection[str]) -> Load:
        """The user's columns keep their cells, as do those of removed properties."""
        written = part.only(net.filled)
        rows: Iterable[pa.Table] = net.rows(written)
        if UNPARSED.name in written.by_name and (removed := net.table.by_name.keys() - net.filled):
            rows = map(
                _UnparsedValues(self._store, net.table, removed, self.limits.longest_name).added_to, rows
            )
        partial = bool({*stored, *part.by_name} - written.by_name.keys())
        return Load(written, rows, merge=True, records=UNPARSED.name in net.table.by_name, partial=partial)

    def align(self, table: Table) -> None:
        with self._explained():
            held = {part.name: self._ids(part.name) for part in parts(table)}
            whole = reduce(lambda some, others: some.filter(pc.is_in(some, others)), held.values())
            strays = (
                (
                    Table(name, (ID,)),
                    pa.table({ID.name: ids.filter(pc.invert(pc.is_in(ids, whole))).unique()}),
                )
                for name, ids in held.items()
            )
            if deletes := [(part, keys) for part, keys in strays if keys.num_rows]:
                self._store.write([], deletes)

    def count(self, tables: Sequence[Table]) -> dict[str, int]:
        names = {table.name: [part.name for part in parts(table)] for table in tables}
        with self._explained():
            counts = self._store.count([*chain(*names.values())]) if names else {}
        return {
            name: counts[name]
            for name, stored in names.items()
            if all(counts[part] == counts[name] for part in stored)
        }

    def read(self, table: Table) -> Iterator[pa.Table]:
        """Drivers fetch a whole result into memory, so a large table is asked for in ranges of ids."""
        first = table.by_name[table.key[0]]
        if first.type != Type.BIGINT:
            yield self._select(table, None)
            return
        with self._explained():
            ids = self._store.select(table.only([first.name]))[first.name].drop_null().unique().sort()
        start, step = 0, _FIRST_IDS
        while start < len(ids):
            rows = self._select(table, (ids[start].as_py(), ids[start : start + step][-1].as_py()))
            yield rows
            start += step
            room = _BYTES_AT_ONCE / max(1, rows.get_total_buffer_size())
            room = min(room, _CELLS_AT_ONCE / max(1, rows.num_rows * rows.num_columns))
            step = max(1, int(step * min(room, _GROWTH)))

    def _select(self, table: Table, between: KeyRange | None) -> pa.Table:
        with self._explained():
            first, *further = (self._store.select(part, between) for part in parts(table))
        return rejoined(table, first, further)

    def load_notes(self) -> dict[str, str]:
        with self._explained():
            return self._notes.load()

    def save_notes(self, notes: Mapping[str, str]) -> None:
        with self._explained():
            self._notes.save(notes)


def _store_of(kind: WarehouseKind, loader: Loader, client: Any) -> TableStore:
    match kind.table_format or kind.destination:
        case "delta":
            return DeltaStore(loader, client)
        case "iceberg":
            return IcebergStore(loader, client)
        case "clickhouse":
            return ClickHouseStore(kind, loader, client)
        case "postgres":
            return PostgresStore(kind, loader, client)
    return SqlStore(kind, loader, client)


def _erases(change: TableChange) -> bool:
    """Whether it takes away values that must be kept nowhere: a purged column's, or an erased record's."""
    if change.op == "delete" and "reason" in change.names():
        return "gone" in change.rows()["reason"].to_pylist()
    return change.op == "clear"


class _UnparsedValues:
    """What `_unparsed` holds for some columns, by record. It is read from the warehouse, as no ledger has it."""

    def __init__(self, store: TableStore, table: Table, columns: Collection[str], longest_name: int) -> None:
        names = {*table.by_name, *columns}

        def is_chosen(property_name: str) -> bool:
            substitute = fitting_name(property_name, longest_name, {property_name.lower()}, plain=True)
            return (substitute if substitute in names else property_name) in columns

        self._split: dict[int, tuple[dict[str, str], dict[str, str]]] = {}
        for id_, cell in tuples(store.select(Table(table.name, (ID, UNPARSED)), filled=[UNPARSED.name])):
            texts = read_unparsed(cell)
            if chosen := {name: texts.pop(name) for name in list(texts) if is_chosen(name)}:
                self._split[id_] = chosen, texts

    def without_them(self) -> Iterator[tuple[int, str | None]]:
        return ((id_, spell_unparsed(others)) for id_, (_, others) in self._split.items())

    def added_to(self, rows: pa.Table) -> pa.Table:
        cells = [
            spell_unparsed(self._split[id_][0] | read_unparsed(cell)) if id_ in self._split else cell
            for id_, cell in tuples(rows.select([ID.name, UNPARSED.name]))
        ]
        at = rows.schema.get_field_index(UNPARSED.name)
        return rows.set_column(at, UNPARSED.name, pa.array(cells, pa.string()))
