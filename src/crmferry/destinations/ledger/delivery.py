"""Gives a warehouse its changes and its notes, in an order that any crash leaves true.

The notes are the manifest and the sync's bookkeeping: all that it takes, with the rows, to rebuild a lost ledger.
"""

import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Protocol

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from crmferry.catalog.schema import SYNCED_AT, UNPARSED, Column, Table
from crmferry.destinations.ledger.base import Sink
from crmferry.destinations.ledger.outbox import TableChange
from crmferry.destinations.ledger.storage import LedgerStorage, Manifest, is_local
from crmferry.destinations.parts import parts, whole_name
from crmferry.errors import DestinationError

_MANIFEST = "book"


class Warehouse(Sink, Protocol):
    """A sink that can be read back, at a price. It gets the sync's state too, so a lost ledger can be rebuilt.

    It stores a `Table` in its `parts`, and `tables` and `drop` go by the names of those. Only the ledger knows
    which tables are crmferry's, so it drops those of a `reset` itself before it delivers.
    """

    def tables(self) -> dict[str, list[str]]:
        """Every table that is there, ours or not, with its columns' names."""

    def drop(self, names: Collection[str]) -> None: ...

    def check_unused(self, name: str) -> None:
        """Raise `Blocked` if to alter this stored table now would hold up its readers."""

    def check_retype(self, table: str, column: Column) -> None:
        """Raise `Blocked` if something of the user's is in the way. It changes nothing."""

    def align(self, table: Table) -> None:
        """Remove the rows that only some of the table's parts have."""

    def count(self, tables: Sequence[Table]) -> dict[str, int]:
        """The rows of each of these tables, which exist. One whose parts disagree is left out."""

    def read(self, table: Table) -> Iterator[pa.Table]:
        """All the rows, in batches of bounded size, with exactly `table.arrow`'s columns and types."""

    def load_notes(self) -> dict[str, str]:
        """What `save_notes` last saved, or nothing."""

    def save_notes(self, notes: Mapping[str, str]) -> None:
        """Replace the notes, all or nothing. A text may be megabytes long."""


class WarehouseWriter:
    def __init__(self, storage: LedgerStorage, warehouse: Warehouse) -> None:
        self._storage = storage
        self._warehouse = warehouse
        self._notes = warehouse.load_notes()
        self.claimed: set[str] = set()
        """The stored tables that are crmferry's."""

    def saved_manifest(self) -> Manifest:
        return Manifest.decode(self._notes.get(_MANIFEST), self._warehouse.name)

    def saved_rows(self) -> dict[str, pa.Table]:
        return {
            name: _decoded(definition.table(), self._notes[name])
            for name, definition in self.saved_manifest().tables.items()
            if is_local(name)
        }

    def review_claims(self, there: Mapping[str, Sequence[str]]) -> None:
        """A claim ends when its table is dropped, or when the user puts another in its place."""
        ours, saved = self._storage.manifest, self.saved_manifest()
        recorded = {
            part.name: part for each in (ours.tables | saved.tables).values() for part in parts(each.table())
        }
        self.claimed = {
            name
            for name in (ours.claimed | saved.claimed) & there.keys()
            if _resembles(name, set(there[name]), recorded.get(name))
        }

    def deliver(self, changes: Sequence[TableChange]) -> None:
        if reshaping := [change for change in changes if change.op not in ("upsert", "delete")]:
            self._make_room(reshaping)
        self._warehouse.deliver(changes)

    def _make_room(self, changes: Sequence[TableChange]) -> None:
        """Claim the tables and columns that are to be made, and withdraw what the notes say of those that change."""
        needed = {part.name for change in changes for part in parts(change.table)}
        reset = {change.table.name for change in changes if change.op == "reset"}
        if taken := (needed & self._warehouse.tables().keys()) - self.claimed:
            raise DestinationError(
                f"{self._warehouse.name} has a table {min(taken)} that crmferry did not create, and needs that "
                "name. Rename the table, and run it again."
            )
        manifest = self.saved_manifest()
        manifest.claimed = self.claimed | needed
        manifest.tables = {name: each for name, each in manifest.tables.items() if name not in reset}
        for change in changes:
            if (known := manifest.tables.get(change.table.name)) and UNPARSED.name in change.table.by_name:
                names = {name for name, _, _ in known.columns}
                added = {each.name: each.part for each in change.table.columns if each.name not in names}
                known.mark_stale(added | {name: part for name, part in change.cleared().items() if part})
        if manifest != self.saved_manifest():
            self._save({**self._notes, _MANIFEST: manifest.encode()})
        self.claimed = manifest.claimed
        self._warehouse.drop([name for name in self.claimed if whole_name(name) in reset])

    def save_state(self) -> None:
        """Only when all changes have been delivered."""
        storage = self._storage
        manifest = replace(storage.manifest, revision=uuid.uuid4().hex, claimed=set(self.claimed))
        rows = {
            name: _encoded(storage.db.read(each.table()))
            for name, each in manifest.tables.items()
            if is_local(name)
        }
        self._save({_MANIFEST: manifest.encode(), **rows})
        with storage.saving():
            storage.manifest = manifest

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
