"""Change events, one JSON object a line, to a file or to standard output."""

import mmap
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import msgspec

from crmferry.catalog.cells import converted, for_json
from crmferry.catalog.schema import Type
from crmferry.catalog.tables import DELETED_RECORDS, SYNC_STATUS
from crmferry.catalog.values import spell
from crmferry.destinations.ledger.outlet import Change, Outlet
from crmferry.destinations.limits import Limits
from crmferry.errors import DestinationError, ReaderGoneError, UsageError
from crmferry.files import silence_stdout

_START = b'{"op":"'
_NOT_SENT = (DELETED_RECORDS.name, SYNC_STATUS.name)  # a delete event says why, and a run alone is no change
_ROWS_AT_ONCE = 1000
_encode = msgspec.json.Encoder().encode


def _lines(changes: Sequence[Change]) -> Iterator[bytes]:
    for change in changes:
        table, head = change.table, {"op": change.op, "table": change.table.name}
        if table.name in _NOT_SENT:
            continue
        at = spell(change.at)
        if change.op in ("reset", "schema"):
            columns = {"columns": [{"name": each.name, "type": each.type} for each in table.columns]}
            yield _encode(head | (columns if change.op == "schema" else {}) | {"at": at}) + b"\n"
            continue
        for rows in change.rows().to_batches(_ROWS_AT_ONCE):
            names = rows.schema.names
            types = (table.by_name[name].type if name in table.by_name else Type.TEXT for name in names)
            cells = [
                converted(values, for_json(type_)) for values, type_ in zip(rows.columns, types, strict=True)
            ]
            for row in zip(*cells, strict=True):
                record = dict(zip(names, row, strict=True))
                event: dict[str, object] = {
                    **head,
                    "key": {name: record[name] for name in table.key},
                    "record": record,
                    "at": at,
                }
                if change.op == "delete":
                    event |= {
                        "record": None,
                        "reason": record.get("reason"),
                        "merged_into": record.get("merged_into"),
                    }
                yield _encode(event) + b"\n"


class _Events:
    limits = Limits()
    package_bytes = 0


class _Pipe(_Events):
    name = "standard output"

    def __init__(self, stream_name: str) -> None:
        self.identity = f"- {stream_name}"
        self._gone: ReaderGoneError | None = None

    def check_ledger(self, folder: Path, *, begun: bool, delivered: bool) -> None:
        """A pipe shows nothing of its past."""

    def deliver(self, changes: Sequence[Change]) -> None:
        if self._gone:
            raise self._gone
        try:
            sys.stdout.buffer.writelines(_lines(changes))
            sys.stdout.buffer.flush()
        except OSError as error:
            silence_stdout()
            self._gone = ReaderGoneError(
                "The reader of the events has gone. The next run sends what it was not given."
            )
            raise self._gone from error


class _File(_Events):
    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.identity = str(path.resolve())
        self._path = path
        if path.is_file():
            with path.open("rb") as stream:
                if not _START.startswith(stream.read(len(_START))):
                    raise UsageError(f"{path} holds something other than change events. Name another file.")

    def check_ledger(self, folder: Path, *, begun: bool, delivered: bool) -> None:
        # An empty file counts, since that is what a rotation leaves.
        if self._path.exists() and not begun:
            raise UsageError(
                f"{self.name} exists, but {folder.parent} has no ledger of it, so crmferry cannot tell which "
                "columns were excluded from it. Nothing was written. To go on, restore CRMFERRY_HOME, or the "
                "path that the file had. To begin again, move the file away and give all your flags again, "
                "--exclude-columns above all."
            )
        if delivered and not self._path.exists():
            raise DestinationError(
                f"{self.name} has been moved or deleted. To go on from its last event, leave an empty file "
                f"in its place. To begin again, delete its ledger, {folder}, and give all your flags again, "
                "--exclude-columns above all."
            )

    def deliver(self, changes: Sequence[Change]) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a+b", buffering=0) as stream:
                _drop_half_line(stream)
                try:
                    # One call a line, so that a kill falls between two. Should one be cut all the same, it goes.
                    for line in _lines(changes):
                        rest = memoryview(line)
                        while rest:
                            rest = rest[stream.write(rest) :]
                    os.fsync(stream.fileno())
                except OSError:
                    _drop_half_line(stream)
                    raise
        except OSError as error:
            raise DestinationError(
                f"Cannot write {self.name}: {error.strerror}. Mend that and run it again; no event is lost."
            ) from error


def _drop_half_line(stream: BinaryIO) -> None:
    if size := stream.seek(0, os.SEEK_END):
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as view:
            whole = view.rfind(b"\n") + 1
        if whole < size:
            stream.truncate(whole)


def events_to(location: str, stream_name: str) -> Outlet:
    return _Pipe(stream_name) if location == "-" else _File(Path(location).expanduser())
