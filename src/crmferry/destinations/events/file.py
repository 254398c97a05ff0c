"""Events in a file, which only ever grows by whole lines."""

import mmap
import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import msgspec

from crmferry.destinations.events.lines import START, batches, makes_events
from crmferry.destinations.ledger.outbox import TableChange
from crmferry.destinations.limits import Limits
from crmferry.errors import DestinationError, UsageError
from crmferry.files import replacing, write_all


class _Position(msgspec.Struct):
    """How far the events have got. It lies beside their file, so it outlasts a rotation and a restored ledger."""

    last_change: int
    format: int = 1


class EventFile:
    limits = Limits()

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self.identity = str(path.resolve())
        self._path = path
        self._position = path.resolve().with_name(f".{path.resolve().name[:200]}.crmferry")
        if path.is_file():
            with path.open("rb") as stream:
                if not START.startswith(stream.read(len(START))):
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

    def last_given(self) -> int:
        try:
            return msgspec.json.decode(self._position.read_bytes(), type=_Position).last_change
        except (FileNotFoundError, msgspec.DecodeError):
            return 0

    def deliver(self, changes: Sequence[TableChange]) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if numbers := [change.number for change in changes if makes_events(change)]:
                with replacing(self._position) as draft:
                    draft.write(msgspec.json.encode(_Position(numbers[-1])))
            with self._path.open("a+b", buffering=0) as stream:
                _drop_half_line(stream)
                try:
                    # One call a line, so that a kill falls between two. Should one be cut all the same, it goes.
                    for line in chain.from_iterable(batches(changes)):
                        write_all(stream, line)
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
