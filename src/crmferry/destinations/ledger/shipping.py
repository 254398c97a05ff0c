"""Gives a warehouse its changes and its notes, in an order that any crash leaves true.

The notes are the book and the sync's bookkeeping: all that it takes, with the rows, to rebuild a lost ledger.
"""

import uuid
from collections.abc import Mapping, Sequence

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from crmferry.catalog.schema import SYNCED_AT, UNPARSED, Table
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
        self.claimed: set[str] = set()
        """The stored tables that are crmferry's."""

    def shipped_book(self) -> Book:
        return Book.decode(self._notes.get(_BOOK), self._warehouse.name)

    def shipped_rows(self) -> dict[str, pa.Table]:
        return {
            name: _decoded(definition.table(), self._notes[name])
            for name, definition in self.shipped_book().tables.items()
            if is_local(name)
        }

    def review_claims(self, there: Mapping[str, Sequence[str]]) -> None:
        """A claim ends when its table is dropped, or when the user puts another in its place."""
        ours, shipped = self._folder.book, self.shipped_book()
        recorded = {
            part.name: part
            for each in (ours.tables | shipped.tables).values()
            for part in parts(each.table())
        }
        self.claimed = {
            name
            for name in (ours.claimed | shipped.claimed) & there.keys()
            if _resembles(name, set(there[name]), recorded.get(name))
        }

    def deliver(self, changes: Sequence[Change]) -> None:
        if reshaping := [change for change in changes if change.op not in ("upsert", "delete")]:
            self._make_room(reshaping)
        self._warehouse.deliver(changes)

    def _make_room(self, changes: Sequence[Change]) -> None:
        """Claim the tables and columns that are to be made, and withdraw what the notes say of those that change."""
        needed = {part.name for change in changes for part in parts(change.table)}
        reset = {change.table.name for change in changes if change.op == "reset"}
        if taken := (needed & self._warehouse.tables().keys()) - self.claimed:
            raise DestinationError(
                f"{self._warehouse.name} has a table {min(taken)} that crmferry did not create, and needs that "
                "name. Rename the table, and run it again."
            )
        book = self.shipped_book()
        book.claimed = self.claimed | needed
        book.tables = {name: each for name, each in book.tables.items() if name not in reset}
        for change in changes:
            if (known := book.tables.get(change.table.name)) and UNPARSED.name in change.table.by_name:
                names = {name for name, _, _ in known.columns}
                added = {each.name: each.part for each in change.table.columns if each.name not in names}
                known.lapse(added | {name: part for name, part in change.cleared().items() if part})
        if book != self.shipped_book():
            self._save({**self._notes, _BOOK: book.encode()})
        self.claimed = book.claimed
        self._warehouse.drop([name for name in self.claimed if whole_name(name) in reset])

    def ship_state(self) -> None:
        """Only when all changes have been delivered."""
        folder = self._folder
        book = replace(folder.book, shipped=uuid.uuid4().hex, claimed=set(self.claimed))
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


def _resembles(name: str, columns: set[str], recorded: Table | None) -> bool:
    """Whether it can be the table that crmferry made: it has the stamp, and most of the recorded columns."""
    own = recorded.by_name.keys() - {*recorded.key, SYNCED_AT.name} if recorded else set()
    return (SYNCED_AT.name in columns or whole_name(name) != name) and 2 * len(own & columns) >= len(own)


def _encoded(rows: pa.Table) -> str:
    return msgspec.json.encode([column.cast(pa.string()).to_pylist() for column in rows.columns]).decode()


def _decoded(table: Table, text: str) -> pa.Table:
    columns = [pa.array(texts, pa.string()) for texts in msgspec.json.decode(text)]
    return pa.table(columns, names=table.arrow.names).cast(table.arrow)
