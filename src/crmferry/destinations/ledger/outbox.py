"""Changes that are committed in the ledger and not yet delivered. This is the only place where values rest."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Literal

import msgspec
import pyarrow as pa

from crmferry.catalog.schema import Column, Table, Type

Op = Literal["reset", "schema", "upsert", "delete", "clear", "retype"]


@dataclass(frozen=True)
class TableChange:
    """One change to one table. It waits in a file until it is delivered."""

    op: Op
    """`reset` empties the table, and is followed by its `schema`, which may then have other types. Only a warehouse
    gets `clear`, which empties some columns, and `retype`, which also gives them their types in `table`."""
    table: Table
    """With all of its columns as they were then."""
    at: datetime
    size: int
    """The number of its rows."""
    file: Path

    @property
    def number(self) -> int:
        """Each of a ledger's changes has a higher one than the last."""
        return int(self.file.stem)

    def rows(self) -> pa.Table:
        """For `upsert`, whole rows, less the columns that are no longer filled. For `delete`, the keys, and for a
        record its `reason` and `merged_into`."""
        with self.file.open("rb") as stream:
            return pa.ipc.open_file(stream).read_all()

    def names(self) -> list[str]:
        """The columns of its rows."""
        with self.file.open("rb") as stream:
            return list(pa.ipc.open_file(stream).schema.names)

    def cleared(self) -> dict[str, int | None]:
        """For `clear` and `retype`, the columns, and the part that each is in, unless it has been dropped."""
        return dict(self.rows().to_pylist()[0]) if self.op in ("clear", "retype") else {}


def since_last_reset(changes: Sequence[TableChange]) -> list[TableChange]:
    """The changes that no later reset of their table undoes."""
    resets = {change.table.name: change.number for change in changes if change.op == "reset"}
    return [change for change in changes if change.number >= resets.get(change.table.name, 0)]


class TableDefinition(msgspec.Struct):
    """A table as the sink has it."""

    name: str
    key: tuple[str, ...]
    columns: list[tuple[str, Type, int]]
    computed: list[str] = []
    """The columns of the computed digest."""
    stale: dict[str, int] = msgspec.field(default_factory=dict, name="lapsed")
    """Further columns that are crmferry's, though nothing vouches for their cells or types, and their parts."""

    def mark_stale(self, columns: Mapping[str, int]) -> None:
        """The sync then finds them missing, and so adds and fills those that it wants."""
        self.columns = [each for each in self.columns if each[0] not in columns]
        self.computed = [name for name in self.computed if name not in columns]
        self.stale = self.stale | dict(columns)

    @classmethod
    def of(cls, table: Table) -> "TableDefinition":
        return cls(table.name, table.key, [(each.name, each.type, each.part) for each in table.columns])

    def table(self) -> Table:
        return Table(
            self.name, tuple(Column(name, type_, part=part) for name, type_, part in self.columns), self.key
        )


class _Label(msgspec.Struct):
    op: Op
    table: TableDefinition
    at: datetime
    size: int


class Outbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(mode=0o700, exist_ok=True)

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("*.arrow"))

    def put(self, number: int, op: Op, table: TableDefinition, at: datetime, rows: pa.Table | None) -> None:
        rows = pa.table({}) if rows is None else rows
        label = _Label(op, table, at, rows.num_rows)
        schema = rows.schema.with_metadata({"change": msgspec.json.encode(label)})
        options: Any = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with (self._folder / f"{number:016}.arrow").open("wb") as stream:
            with pa.ipc.new_file(stream, schema, options=options) as writer:
                writer.write_table(rows)
            stream.flush()
            os.fsync(stream.fileno())

    def discard_after(self, number: int) -> None:
        """Remove the changes of a transaction that did not commit."""
        for file in self._files():
            if int(file.stem) > number:
                file.unlink()

    def nbytes(self) -> int:
        return sum(file.stat().st_size for file in self._files())

    def changes(self) -> list[TableChange]:
        found = []
        for file in self._files():
            with file.open("rb") as stream:
                label = msgspec.json.decode(pa.ipc.open_file(stream).schema.metadata[b"change"], type=_Label)
            found.append(TableChange(label.op, label.table.table(), label.at, label.size, file))
        return found

    def empty_into(self, deliver: Callable[[Sequence[TableChange]], None]) -> None:
        if changes := self.changes():
            deliver(changes)
            for change in changes:
                change.file.unlink()
