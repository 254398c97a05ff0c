"""A local file that stands in for an outlet. It knows each record's dates and digests, and no value.

A change commits to the ledger and its outbox together, and is delivered afterwards, so at least once.
"""

import contextlib
import hashlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from crmferry import runtime
from crmferry.catalog.schema import UNPARSED, Column, Table
from crmferry.destinations import digests
from crmferry.destinations.base import Blocked, Where
from crmferry.destinations.ledger.book import Folder, is_local
from crmferry.destinations.ledger.outbox import Definition
from crmferry.destinations.ledger.outlet import Change, Outlet, Postponed, Stream, Warehouse
from crmferry.destinations.ledger.reconciling import Reconciler
from crmferry.destinations.ledger.shipping import Shipper
from crmferry.destinations.limits import part_name, parts
from crmferry.errors import DestinationError, UsageError
from crmferry.files import scratch_folder


def folder_of(outlet: Outlet) -> Path:
    return runtime.home("ledgers") / hashlib.sha256(outlet.identity.encode()).hexdigest()[:24]


class Ledger:
    def __init__(
        self, outlet: Outlet, *, read_only: bool, with_values: bool, starts_over: bool = False
    ) -> None:
        """`with_values` makes one that has every cell, read back from a warehouse, for an audit."""
        self.name = outlet.name
        self.limits = replace(
            outlet.limits, keeps_values=with_values, clears_cells=isinstance(outlet, Warehouse)
        )
        self._outlet = outlet
        self._read_only = read_only
        self._shipper: Shipper | None = None
        self._unshipped = False
        self._foreign: list[str] = []
        self._users_columns: dict[str, list[str]] = {}
        self._counted: dict[str, int] = {}
        """The rows of the tables that are in the warehouse and were not read back."""
        with contextlib.ExitStack() as closing, self._explained():
            path = folder_of(outlet)
            if isinstance(outlet, Warehouse) and (read_only or with_values):
                # To look into a warehouse is to ask it, and leaves the lasting ledger alone.
                path = closing.enter_context(scratch_folder())
            self._folder = Folder(path, self.name, with_values=with_values)
            self._db = self._folder.db
            closing.callback(self._folder.close)
            if isinstance(outlet, Warehouse):
                self._open_warehouse(outlet)
            else:
                self._open_stream(outlet, starts_over)
            self._closing = closing.pop_all()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise DestinationError(
                f"Cannot keep the ledger of {self.name} in {runtime.home()}: {error}. Mend that, and run it again."
            ) from error

    def _open_warehouse(self, warehouse: Warehouse) -> None:
        self._shipper = Shipper(self._folder, warehouse)
        reconciler = Reconciler(self._folder, warehouse, self._shipper)
        if self._read_only and not self.limits.keeps_values:
            self._counted = reconciler.glance()
        else:
            reconciler.reconcile(mend=not self._read_only)
            self._users_columns = {} if self.limits.keeps_values else reconciler.users_columns()
        self._foreign = [] if self.limits.keeps_values else reconciler.foreign()
        self._counted |= dict.fromkeys(self._foreign, 0)

    def _open_stream(self, stream: Stream, starts_over: bool) -> None:
        """What a past run left undelivered waits for the first commit, which may exclude some of it."""
        book, waiting = self._folder.book, self._folder.outbox.changes()
        if not self._read_only:
            stream.check_ledger(
                folder_of(stream), begun=bool(book.tables), delivered=book.last_change > len(waiting)
            )
        given = stream.last_given()
        if given > book.last_change and book.tables and not starts_over:
            raise UsageError(
                f"{self.name} has been given events that its ledger does not know of, as when CRMFERRY_HOME is "
                "restored from a backup. Nothing was written. Restore the newest ledger, or else send everything "
                'again: sync once with --resend "*" and your --exclude-columns ("" if you exclude none).'
            )
        book.last_change = max(book.last_change, given)

    def _deliver(self, changes: Sequence[Change]) -> None:
        """A stream is spared what a later reset would wipe out, since that may have been excluded meanwhile."""
        if self._shipper:
            self._shipper.deliver(changes)
            return
        resets = {change.table.name: change.number for change in changes if change.op == "reset"}
        known = (change for change in changes if change.table.name in self._folder.book.tables)
        self._outlet.deliver(
            [change for change in known if change.number >= resets.get(change.table.name, 0)]
        )

    def resend(self, name: str) -> None:
        if not self._shipper:
            self._folder.send("reset", name)
            self._folder.send("schema", name)
            self._folder.send_rows(name)

    def finish(self) -> None:
        """Deliver what waits, and then give a warehouse the state, which must never be ahead of its rows."""
        if self._read_only:
            return
        with self._explained(), contextlib.suppress(Postponed):
            self._folder.outbox.empty_into(self._deliver)
            if self._shipper and self._unshipped:
                self._shipper.ship_state()
                self._unshipped = False

    def _is_digested(self, name: str) -> bool:
        return digests.WHOLE.name in self._db.columns()[name]

    def columns(self) -> dict[str, list[str]]:
        """Others' tables are shown without columns, so that they are neither replaced nor used."""
        return {name: [] for name in self._foreign} | {
            name: [*(column for column, _, _ in each.columns), *self._users_columns.get(name, ())]
            for name, each in self._folder.book.tables.items()
        }

    def owned(self) -> Collection[str]:
        return self._folder.book.tables.keys()

    def adopt(self, tables: Collection[str]) -> None:
        """The book has always listed them."""

    def create(self, table: Table) -> None:
        if not is_local(table.name) and len(parts(table)[-1].name) > self.limits.longest_name:
            raise UsageError(
                f"{table.name} is too long a name for {self.name}. Leave it out with --exclude {table.name}."
            )
        self._folder.book.tables[table.name] = Definition.of(table)
        self._db.create(self._folder.held(table))
        self._folder.send("reset", table.name)
        self._folder.send("schema", table.name)

    def drop(self, table: str) -> None:
        self._folder.forget(table)

    def add_columns(self, table: str, columns: Sequence[Column]) -> None:
        if isinstance(self._outlet, Warehouse) and not is_local(table):
            self._outlet.check_unused(part_name(table, columns[0].part))
        definition = self._folder.book.tables[table]
        definition.columns += ((each.name, each.type, each.part) for each in columns)
        if lapsed := {each.name: each.part for each in columns if definition.lapsed.pop(each.name, None)}:
            self._folder.clear(table, lapsed, retype=True)
        if not self._is_digested(table):
            self._db.add_columns(table, columns)
        self._folder.send("schema", table)

    def check_retype(self, table: str, column: Column) -> None:
        if not isinstance(self._outlet, Warehouse):
            raise Blocked(f"{self.name} cannot retype a column. Its table is sent again instead.")
        if not is_local(table):
            self._outlet.check_retype(table, column)

    def retype(self, table: str, column: Column) -> None:
        definition = self._folder.book.tables[table]
        definition.columns = [
            (name, column.type if name == column.name else type_, part)
            for name, type_, part in definition.columns
        ]
        if is_local(table):
            self._db.retype(table, column)
        else:
            self._folder.clear(table, {column.name: column.part}, retype=True)

    def purge(self, table: str, columns: Collection[Column]) -> None:
        if is_local(table):
            for column in (*columns, UNPARSED):
                self._db.retype(table, column)
        else:
            self._folder.clear(table, {column.name: column.part for column in columns})

    def read(self, table: Table, *where: Where, limit: int | None = None, abridged: bool = False) -> pa.Table:
        return self._db.read(table, *where, limit=limit, abridged=abridged)

    def count(self, table: Table, *where: Where) -> int:
        return self._counted[table.name] if table.name in self._counted else self._db.count(table, *where)

    def upsert(self, table: Table, rows: pa.Table) -> None:
        self._folder.send("upsert", table.name, rows)
        if self._is_digested(table.name):
            self._folder.book.tables[table.name].computed = digests.computed_names(table)
            table, rows = digests.digested(table), digests.of_records(table, rows)
        self._db.upsert(table, rows)

    def refresh(self, table: Table, rows: pa.Table) -> None:
        """What is no change is not delivered."""
        held = [name for name in rows.schema.names if name in self._db.columns()[table.name]]
        if len(held) > len(table.key):
            self._db.refresh(table, rows.select(held))

    def delete(self, table: Table, keys: pa.Table) -> None:
        self._folder.send("delete", table.name, keys)
        self._db.delete(table, keys)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._explained():
            with self._folder.saving():
                yield
            self._unshipped = True
            if self._folder.outbox.nbytes() > self._outlet.package_bytes:
                self.finish()

    def close(self) -> None:
        self._closing.close()
