"""What a ledger needs from the place that it delivers to."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

import pyarrow as pa

from crmferry.catalog.schema import Column, Table
from crmferry.destinations.limits import Limits

Op = Literal["reset", "schema", "upsert", "delete", "clear", "retype"]


@dataclass(frozen=True)
class Change:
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


class Postponed(Exception):  # noqa: N818 - it is no error
    """The run is stopping, and the outlet would keep it waiting. The changes stay for the next run."""


class _Receiver(Protocol):
    name: str
    """How to call it in a message: never with a password."""
    identity: str
    """The same whenever the same place is meant. It finds the ledger."""
    limits: Limits
    package_bytes: int
    """Changes are held back until so many wait, or the run ends."""

    def deliver(self, changes: Sequence[Change]) -> None:
        """Deliver, in order for each key. After a crash, the same changes come again."""


class Stream(_Receiver, Protocol):
    """An outlet that cannot be read back. The user's choices are in its ledger and nowhere else."""

    def check_ledger(self, folder: Path, *, begun: bool, delivered: bool) -> None:
        """Refuse to go on if the stream or its ledger has plainly lost the other."""

    def last_given(self) -> int:
        """The number of the newest change that it has made events of, or 0 if it cannot tell."""


@runtime_checkable
class Warehouse(_Receiver, Protocol):
    """An outlet that can be read back, at a price. It gets the sync's state too, so a lost ledger can be rebuilt.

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


Outlet = Stream | Warehouse
