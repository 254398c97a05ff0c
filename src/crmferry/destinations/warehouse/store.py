"""What dlt's pipeline cannot do to a stored table: look into it, and take rows or cells out."""

from collections.abc import Collection, Sequence
from typing import Protocol

import pyarrow as pa

from crmferry.catalog.schema import Column, Table
from crmferry.destinations.warehouse.loading import Load

KeyRange = tuple[int, int]
"""The least and the greatest value of a table's first key column."""


class TableStore(Protocol):
    def tables(self) -> dict[str, list[str]]:
        """In lower case."""

    def count(self, names: Sequence[str]) -> dict[str, int]: ...

    def select(self, table: Table, between: KeyRange | None = None, filled: Sequence[str] = ()) -> pa.Table:
        """With `filled`, only the rows that have a value in one of those columns."""

    def write(self, loads: Sequence[Load], deletes: Sequence[tuple[Table, pa.Table]] = ()) -> None:
        """Load rows as one package, and then remove those with these keys."""

    def clear(self, name: str, columns: Sequence[str]) -> None:
        """Make their cells null."""

    def obstacle(self, name: str, column: Column) -> str | None:
        """Why a retype would fail, in the warehouse's words, where that can be known beforehand."""

    def retype(self, name: str, column: Column) -> None:
        """Give an empty column this type, or else drop it, for the next load to add."""

    def drop_history(self, name: str) -> None:
        """Remove the table's earlier versions, where the warehouse never would by itself."""

    def prune(self, table: Table, below: int) -> None:
        """Remove the rows whose first key column is less than this."""

    def drop(self, names: Collection[str]) -> None:
        """They need not exist."""
