"""Changes that are committed in the ledger and not yet delivered. This is the only place where values rest."""

import os
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from crmferry.catalog.schema import Column, Table, Type
from crmferry.destinations.ledger.outlet import Change, Op


class Definition(msgspec.Struct):
    """A table as the outlet has it."""

    name: str
    key: tuple[str, ...]
    columns: list[tuple[str, Type, int]]
    computed: list[str] = []
    """The columns of the computed digest."""
    lapsed: dict[str, int] = {}
    """Further columns that are crmferry's, though nothing vouches for their cells or types, and their parts."""

    def lapse(self, columns: Mapping[str, int]) -> None:
        """The sync then finds them missing, and so adds and fills those that it wants."""
        self.columns = [each for each in self.columns if each[0] not in columns]
        self.computed = [name for name in self.computed if name not in columns]
        self.lapsed = self.lapsed | dict(columns)

    @classmethod
    def of(cls, table: Table) -> "Definition":
        return cls(table.name, table.key, [(each.name, each.type, each.part) for each in table.columns])

    def table(self) -> Table:
        return Table(
            self.name, tuple(Column(name, type_, part=part) for name, type_, part in self.columns), self.key
        )


class _Label(msgspec.Struct):
    op: Op
    table: Definition
    at: datetime
    size: int


class Outbox:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(mode=0o700, exist_ok=True)

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("*.arrow"))

    def put(self, number: int, op: Op, table: Definition, at: datetime, rows: pa.Table | None) -> None:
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

    def changes(self) -> list[Change]:
        found = []
        for file in self._files():
            with file.open("rb") as stream:
                label = msgspec.json.decode(pa.ipc.open_file(stream).schema.metadata[b"change"], type=_Label)
            found.append(Change(label.op, label.table.table(), label.at, label.size, file))
        return found

    def empty_into(self, deliver: Callable[[Sequence[Change]], None]) -> None:
        if changes := self.changes():
            deliver(changes)
            for change in changes:
                change.file.unlink()
