"""Gives a warehouse its changes and its notes, in an order that any crash leaves true.

The notes are the book and the sync's bookkeeping: all that it takes, with the rows, to rebuild a lost ledger.
"""

import uuid
from collections.abc import Mapping, Sequence

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from crmferry.catalog.schema import SYNCED_AT, Table
from crmferry.destinations.ledger.book import Book, Folder, is_local
from crmferry.destinations.ledger.outlet import Change, Warehouse
from crmferry.destinations.limits import parts, whole_name
from crmferry.errors import DestinationError

_BOOK = "book"


class Shipper:
    def __init__(self, folder: Folder, warehouse: Warehouse) -> None:
        self._folder = folder
        self._warehouse = warehouse
        self._notes = warehouse.load_notes()

    def shipped_book(self) -> Book:
        return Book.decode(self._notes.get(_BOOK), self._warehouse.name)

    def shipped_rows(self) -> dict[str, pa.Table]:
        return {
            name: _decoded(definition.table(), self._notes[name])
            for name, definition in self.shipped_book().tables.items()
            if is_local(name)
        }

    def ours(self, there: Mapping[str, Sequence[str]]) -> set[str]:
        """A table that the user has put in the place of one of ours lacks the stamp. Further parts have none."""
        claimed = self._folder.book.claimed | self.shipped_book().claimed
        return {
            name
            for name in claimed & there.keys()
            if SYNCED_AT.name in there[name] or whole_name(name) != name
        }

    def deliver(self, changes: Sequence[Change]) -> None:
        shapes = [change.table for change in changes if change.op in ("reset", "schema")]
        if shapes:
            self._make_room(
                {part.name for table in shapes for part in parts(table)},
                {change.table.name for change in changes if change.op == "reset"},
            )
        self._warehouse.deliver(changes)

    def _make_room(self, needed: set[str], reset: set[str]) -> None:
        """Claim the tables that are to be made, and withdraw what the notes say of those that begin anew."""
        there = self._warehouse.tables()
        ours, book = self.ours(there), self.shipped_book()
        if taken := (needed & there.keys()) - ours:
            raise DestinationError(
                f"{self._warehouse.name} has a table {min(taken)} that crmferry did not create, and needs that "
                "name. Rename the table, and run it again."
            )
        if needed - book.claimed or reset & book.tables.keys():
            book.claimed |= needed | ours
            book.tables = {name: each for name, each in book.tables.items() if name not in reset}
            self._save({**self._notes, _BOOK: book.encode()})
        self._warehouse.drop([name for name in ours | needed if whole_name(name) in reset])

    def ship_state(self) -> None:
        """Only when all changes have been delivered."""
        folder = self._folder
        claimed = folder.book.claimed | self.shipped_book().claimed
        book = replace(folder.book, shipped=uuid.uuid4().hex, claimed=claimed)
        rows = {
            name: _encoded(folder.db.read(each.table()))
            for name, each in book.tables.items()
            if is_local(name)
        }
        self._save({_BOOK: book.encode(), **rows})
        with folder.saving():
            folder.book = book

    def _save(self, notes: dict[str, str]) -> None:
        self._warehouse.save_notes(notes)
        self._notes = notes


def _encoded(rows: pa.Table) -> str:
    return msgspec.json.encode([column.cast(pa.string()).to_pylist() for column in rows.columns]).decode()


def _decoded(table: Table, text: str) -> pa.Table:
    columns = [pa.array(texts, pa.string()) for texts in msgspec.json.decode(text)]
    return pa.table(columns, names=table.arrow.names).cast(table.arrow)
