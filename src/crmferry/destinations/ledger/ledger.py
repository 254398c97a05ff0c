"""A local file that stands in for an outlet. It knows each record's dates and digests, and no value.

A change commits to the ledger and its outbox together, and is delivered afterwards, so at least once.
"""

import contextlib
import hashlib
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pyarrow as pa

from crmferry import home, runtime
from crmferry.catalog.schema import UNPARSED, Column, Table
from crmferry.destinations import digests
from crmferry.destinations.base import BOOKKEEPING, Where
from crmferry.destinations.duckdb import DuckDB
from crmferry.destinations.ledger.outbox import Definition, Op, Outbox
from crmferry.destinations.ledger.outlet import Outlet, Warehouse
from crmferry.errors import DestinationError, UsageError

FORMAT = 1
_OWN = Table(f"{BOOKKEEPING}ledger", (Column("key"), Column("value")), ("key",))
_BOOK = "book"


class _Book(msgspec.Struct):
    format: int = FORMAT
    tables: dict[str, Definition] = {}
    last_change: int = 0
    shipped: str = ""
    """The mark on the notes that the warehouse was last given."""


def folder_of(outlet: Outlet) -> Path:
    return home.folder("ledgers") / hashlib.sha256(outlet.identity.encode()).hexdigest()[:24]


def _is_local(name: str) -> bool:
    return name.startswith(BOOKKEEPING)


class Ledger:
    def __init__(self, outlet: Outlet, *, read_only: bool, with_values: bool) -> None:
        """`with_values` makes a temporary one that has every cell, read back from a warehouse, for an audit."""
        self.name = outlet.name
        self.limits = replace(outlet.limits, keeps_values=with_values)
        self._outlet = outlet
        self._warehouse = outlet if isinstance(outlet, Warehouse) else None
        self._read_only = read_only
        self._clock = runtime.current().clock
        self._foreign: dict[str, list[str]] = {}
        self._unshipped = False
        self._closing = contextlib.ExitStack()
        try:
            self._closing.callback(outlet.close)
            with self._explained():
                scratch = with_values and self._closing.enter_context(
                    tempfile.TemporaryDirectory(prefix="crmferry-")
                )
                self._open(Path(scratch) if scratch else folder_of(outlet))
                self._reconcile()
        except BaseException:
            self._closing.close()
            raise

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DestinationError(
                f"Cannot keep the ledger of {self.name} in {home.folder()}: {error}. Mend that, and run it again."
            ) from error

    def _open(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._db = DuckDB(folder / "ledger.duckdb", read_only=False)
        self._db.name = f"The ledger of {self.name}"
        self._closing.callback(self._db.close)
        self._outbox = Outbox(folder / "outbox")
        self._book = self._stored_book()
        self._outbox.discard_after(self._book.last_change)

    def _stored_book(self) -> _Book:
        texts = self._db.read(_OWN)["value"].to_pylist() if _OWN.name in self._db.columns() else []
        return self._decoded(texts[0]) if texts else _Book()

    def _decoded(self, text: str) -> _Book:
        if (found := msgspec.json.decode(text)["format"]) > FORMAT:
            raise UsageError(
                f"The ledger of {self.name} has format {found}, and this crmferry reads {FORMAT}. Upgrade crmferry."
            )
        return msgspec.json.decode(text, type=_Book)

    # Keeping in step with the outlet

    def _reconcile(self) -> None:
        """Start again from what the outlet has, if that is not what the ledger says."""
        if self._warehouse is None:
            if not self._read_only:
                if self._book.tables and self._outlet.is_new():
                    self._forget_all()
                self._deliver()
            return
        notes = self._warehouse.load_notes()
        theirs = self._decoded(notes[_BOOK]) if _BOOK in notes else _Book()
        there = self._warehouse.tables()
        waiting = {change.table.name for change in self._outbox.changes()}
        # A table that the warehouse never got is as it should be, as long as its making still waits.
        made = {change.table.name for change in self._outbox.changes() if change.op == "reset"}
        lost = {name for name in self._book.tables if not _is_local(name)} - there.keys() - made
        if theirs.shipped != self._book.shipped or lost & waiting:
            self._forget_all()
            self._restore(theirs, notes)
            stale = [name for name in self._book.tables if not _is_local(name)]
        else:
            if not self._read_only:
                self._deliver()
                there, waiting = self._warehouse.tables() if waiting else there, set()
            delivered = [
                each.table()
                for name, each in self._book.tables.items()
                if name in there and name not in waiting
            ]
            counts = self._warehouse.count(delivered)
            stale = [
                *lost,
                *(table.name for table in delivered if counts[table.name] != self._db.count(table)),
            ]
        for name in stale:
            self._rebuild(name, there.get(name))
        # One with our stamp and no notes is ours, from a run that died before it could say so.
        self._foreign = {
            name: columns
            for name, columns in there.items()
            if name not in self._book.tables and "_synced_at" not in columns
        }

    def _forget_all(self) -> None:
        self._outbox.discard_after(-1)
        self._book = _Book()
        with self._saving():
            for name in list(self._db.columns()):
                self._db.drop(name)

    def _restore(self, theirs: _Book, notes: dict[str, str]) -> None:
        self._book = theirs
        with self._saving():
            for name, definition in theirs.tables.items():
                self._db.create(self._held(table := definition.table()))
                if _is_local(name) and (rows := msgspec.json.decode(notes.get(name, "[]"))):
                    self._db.upsert(table, _from_notes(table, rows))

    def _rebuild(self, name: str, columns: list[str] | None) -> None:
        """Read a table's keys back from the warehouse. One that is gone or has lost columns is forgotten."""
        assert self._warehouse is not None
        definition = self._book.tables[name]
        table = definition.table()
        with self._saving():
            self._db.drop(name)
            if (
                columns is None
                or table.by_name.keys() - set(columns)
                or self._warehouse.count([table])[name] < 0
            ):
                del self._book.tables[name]
                return
            held = self._held(table)
            self._db.create(held)
            for rows in self._warehouse.read(
                table.only([*held.by_name, *definition.computed]) if held != table else table
            ):
                if held != table:
                    rows = rows.append_column(
                        digests.COMPUTED.name, digests.digest(rows, definition.computed)
                    )
                self._db.insert(
                    held, rows.select([each for each in held.by_name if each in rows.schema.names])
                )

    def _deliver(self) -> None:
        if changes := self._outbox.changes():
            self._outlet.deliver(changes)
            for change in changes:
                change.file.unlink()

    def finish(self) -> None:
        """Deliver what waits, and then give a warehouse the state, which must never be ahead of its rows."""
        if self._read_only:
            return
        with self._explained():
            self._deliver()
            if self._warehouse and self._unshipped:
                book = msgspec.structs.replace(self._book, shipped=uuid.uuid4().hex)
                notes = {
                    name: _to_notes(self._db.read(each.table()))
                    for name, each in book.tables.items()
                    if _is_local(name)
                }
                self._warehouse.save_notes({_BOOK: msgspec.json.encode(book).decode(), **notes})
                with self._saving():
                    self._book = book
                self._unshipped = False

    # The destination

    def _held(self, table: Table) -> Table:
        """The table as the ledger keeps it."""
        digested = (
            UNPARSED.name in table.by_name and not self.limits.keeps_values and not _is_local(table.name)
        )
        return Table(table.name, digests.COLUMNS) if digested else table

    def _digests(self, name: str) -> bool:
        return digests.WHOLE.name in self._db.columns()[name]

    def _send(self, op: Op, name: str, rows: pa.Table | None = None) -> None:
        if not _is_local(name):
            self._book.last_change += 1
            self._outbox.put(
                self._book.last_change,
                op,
                self._book.tables[name],
                datetime.fromtimestamp(self._clock(), UTC),
                rows,
            )

    def columns(self) -> dict[str, list[str]]:
        return self._foreign | {
            name: [column[0] for column in each.columns] for name, each in self._book.tables.items()
        }

    def create(self, table: Table) -> None:
        self._book.tables[table.name] = Definition.of(table)
        self._db.create(self._held(table))
        self._send("reset", table.name)
        self._send("schema", table.name)

    def drop(self, table: str) -> None:
        del self._book.tables[table]
        self._db.drop(table)

    def add_column(self, table: str, column: Column) -> None:
        self._book.tables[table].columns.append((column.name, column.type, column.part))
        if not self._digests(table):
            self._db.add_column(table, column)
        self._send("schema", table)

    def can_retype(self, table: str, column: Column) -> bool:
        return False

    def clear_column(self, table: str, column: Column, *, retype: bool) -> None:
        raise DestinationError(f"{self.name} cannot clear a column. Its table is sent again instead.")

    def read(self, table: Table, *where: Where, limit: int | None = None) -> pa.Table:
        return self._db.read(table, *where, limit=limit)

    def count(self, table: Table, *where: Where) -> int:
        return self._db.count(table, *where)

    def upsert(self, table: Table, rows: pa.Table) -> None:
        self._send("upsert", table.name, rows)
        if self._digests(table.name):
            self._book.tables[table.name].computed = computed = digests.computed_names(table)
            kept = [rows[column.name] for column in digests.COLUMNS[:-2]]
            kept += [digests.digest(rows, digests.whole_names(table)), digests.digest(rows, computed)]
            table = Table(table.name, digests.COLUMNS)
            rows = pa.table(kept, schema=table.arrow)
        self._db.upsert(table, rows)

    def refresh(self, table: Table, rows: pa.Table) -> None:
        """What is no change is not delivered."""
        held = [name for name in rows.schema.names if name in self._db.columns()[table.name]]
        if len(held) > len(table.key):
            self._db.refresh(table, rows.select(held))

    def delete(self, table: Table, keys: pa.Table) -> None:
        self._send("delete", table.name, keys)
        self._db.delete(table, keys)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        with self._db.transaction():
            yield
            if _OWN.name not in self._db.columns():
                self._db.create(_OWN)
            self._db.upsert(_OWN, _OWN.rows([(_BOOK, msgspec.json.encode(self._book).decode())]))

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._explained():
            try:
                with self._saving():
                    yield
            except BaseException:
                with contextlib.suppress(DestinationError):
                    self._book = self._stored_book()
                    self._outbox.discard_after(self._book.last_change)
                raise
            self._unshipped = True
            if self._outbox.nbytes() > self._outlet.package_bytes:
                self.finish()

    def close(self) -> None:
        self._closing.close()


def _to_notes(rows: pa.Table) -> str:
    return msgspec.json.encode(
        [column.cast(pa.string()).to_pylist() for column in rows.columns] if rows.num_rows else []
    ).decode()


def _from_notes(table: Table, columns: list[list[str | None]]) -> pa.Table:
    return pa.table(
        [
            pa.array(texts, pa.string()).cast(field.type)
            for texts, field in zip(columns, table.arrow, strict=True)
        ],
        schema=table.arrow,
    )
