"""Brings a ledger into step with its warehouse, after either has lost something."""

from crmferry.catalog.schema import FIXED, SYNCED_AT, UNPARSED, Table
from crmferry.destinations import digests
from crmferry.destinations.abridging import abridged
from crmferry.destinations.ledger.book import Folder, is_local
from crmferry.destinations.ledger.outbox import Definition
from crmferry.destinations.ledger.outlet import Warehouse
from crmferry.destinations.ledger.shipping import Shipper
from crmferry.destinations.limits import part_name, parts


class Reconciler:
    """A table that cannot be mended is forgotten. The sync takes it as dropped, and loads it again."""

    def __init__(self, folder: Folder, warehouse: Warehouse, shipper: Shipper) -> None:
        self._folder = folder
        self._warehouse = warehouse
        self._shipper = shipper
        self._there = warehouse.tables()
        shipper.review_claims(self._there)

    def foreign(self) -> list[str]:
        """The tables that crmferry did not make."""
        return [name for name in self._there.keys() - self._shipper.claimed if not is_local(name)]

    def users_columns(self) -> dict[str, list[str]]:
        """The columns that others have added to each table of records, whose names no property may take."""
        found = {}
        for definition in self._records():
            table = definition.table()
            there = {name for part in parts(table) for name in self._there.get(part.name, ())}
            found[table.name] = sorted(there - table.by_name.keys() - definition.lapsed.keys())
        return found

    def _records(self) -> list[Definition]:
        tables = self._folder.book.tables
        return [
            each
            for name, each in tables.items()
            if not is_local(name) and UNPARSED.name in each.table().by_name
        ]

    def glance(self) -> dict[str, int]:
        """Take the state from the warehouse, and count the rows without reading them."""
        self._restore()
        return self._count()

    def reconcile(self, *, mend: bool) -> None:
        """With `mend`, a table of records is kept despite damage, for the sake of the user's columns and grants."""
        if self._is_in_step():
            self._deliver_leftovers()
        else:
            self._restore()
            if mend:
                self._finish_clearing()
        if mend:
            self._lapse_dropped_columns()
            self._folder.outbox.empty_into(self._shipper.deliver)
        for name, count in self._count(align=mend).items():
            table = self._folder.book.tables[name].table()
            expected = self._folder.db.count(table)
            if count < expected and self._folder.held(table) == table:
                self._resend(table)
                count = self._warehouse.count([table])[name]
            if count != expected:
                self._read_back(table)

    def _is_in_step(self) -> bool:
        """Whether no other ledger has written it since. If its notes are gone, only this one knows the choices."""
        return self._shipper.shipped_book().shipped in ("", self._folder.book.shipped)

    def _restore(self) -> None:
        self._folder.start_over(self._shipper.shipped_book(), self._shipper.shipped_rows())

    def _is_whole(self, table: Table) -> bool:
        return all(part.by_name.keys() <= self._our_columns(part.name) for part in parts(table))

    def _our_columns(self, name: str) -> set[str]:
        return set(self._there.get(name, ())) if name in self._shipper.claimed else set()

    def _finish_clearing(self) -> None:
        """The run whose ledger was lost may have stopped in the middle of a purge."""
        for definition in self._records():
            if definition.lapsed and definition.name in self._shipper.claimed:
                self._lapse(definition, definition.lapsed)

    def _lapse(self, definition: Definition, columns: dict[str, int]) -> None:
        held = {
            name: part if name in self._our_columns(part_name(definition.name, part)) else None
            for name, part in columns.items()
        }
        with self._folder.saving():
            definition.lapse(columns)
            self._folder.clear(definition.name, held)

    def _lapse_dropped_columns(self) -> None:
        for definition in self._records():
            table = definition.table()
            dropped = {
                column.name: column.part
                for part in parts(table)
                for column in part.only(part.by_name.keys() - self._our_columns(part.name)).columns
                if column not in FIXED
            }
            if dropped and self._is_whole(table.only(column.name for column in FIXED)):
                self._lapse(definition, dropped)

    def _deliver_leftovers(self) -> None:
        """Deliver what a crashed run left, but not to a damaged table, since that would hide the damage."""
        changes = self._folder.outbox.changes()
        if not changes:
            return
        shipped = self._shipper.shipped_book().tables
        anew = {change.table.name for change in changes if change.op == "reset"}
        damaged = {
            name
            for name, table in {change.table.name: change.table for change in changes}.items()
            if name not in anew
            and not self._is_whole(shipped[name].table() if name in shipped else table.only([SYNCED_AT.name]))
        }
        self._forget(damaged | anew.intersection(self.foreign()))
        for change in changes:
            if change.table.name not in self._folder.book.tables:
                change.file.unlink()
        self._folder.outbox.empty_into(self._shipper.deliver)
        self._there = self._warehouse.tables()

    def _count(self, *, align: bool = False) -> dict[str, int]:
        """The rows of the tables that are sound. The others are forgotten."""
        tables = [each.table() for name, each in self._folder.book.tables.items() if not is_local(name)]
        whole = [table for table in tables if self._is_whole(table)]
        counts = self._warehouse.count(whole)
        for table in (table for table in whole if align and table.name not in counts):
            self._warehouse.align(table)
            counts |= self._warehouse.count([table])
        self._forget({table.name for table in tables} - counts.keys())
        return counts

    def _forget(self, names: set[str]) -> None:
        if known := names & self._folder.book.tables.keys():
            with self._folder.saving():
                for name in known:
                    self._folder.forget(name)

    def _resend(self, table: Table) -> None:
        """Links and look-ups are in the ledger whole, so HubSpot need not be asked for those that went missing."""
        with self._folder.saving():
            self._folder.send_rows(table.name)
        self._folder.outbox.empty_into(self._shipper.deliver)

    def _read_back(self, table: Table) -> None:
        """Of a record, that takes only the dates and the computed values, which are what a sync compares."""
        db, held = self._folder.db, self._folder.held(table)
        computed = self._folder.book.tables[table.name].computed
        with self._folder.saving():
            db.drop(table.name)
            db.create(held)
            for rows in self._warehouse.read(table.only([*held.by_name, *computed])):
                if held != table:
                    digest = digests.digest(rows, computed)
                    rows = rows.drop_columns(computed).append_column(digests.COMPUTED.name, digest)
                elif UNPARSED.name in table.by_name:
                    rows = abridged(table, rows)  # which is how an audit compares records
                db.insert(held, rows)
