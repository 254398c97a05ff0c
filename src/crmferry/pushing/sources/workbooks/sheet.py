"""A workbook and its sheets, whatever their format."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

from crmferry.pushing.cell import BadCell, Cell
from crmferry.pushing.sources.base import SourceRow
from crmferry.pushing.sources.limits import LARGEST_SHEET_IN_MEMORY

UNCALCULATED = BadCell("=…", "The formula was saved without its result. Open the workbook and save it again.")
PASSWORD = "is protected by a password. Save a copy without one."
_BYTES_A_CELL = 32  # empty or not, and as much again for a value


class UnreadableError(Exception):
    """The rest of a sentence that begins with the file's name."""


def check_memory(rows: int, columns: int, values: int, text_bytes: int = 0) -> None:
    if (rows * columns + values) * _BYTES_A_CELL + text_bytes > LARGEST_SHEET_IN_MEMORY:
        raise UnreadableError(
            f"has a sheet of at least {rows:,} rows and {columns:,} columns, which would take more than "
            f"{LARGEST_SHEET_IN_MEMORY >> 20} MB of memory. Save it as CSV."
        )


class Merge(NamedTuple):
    """Rows count from 1, and columns from 0."""

    top: int
    bottom: int
    left: int


@dataclass(frozen=True)
class Sheet:
    """It may leave out empty rows and columns, so that a stray cell far away costs no more than any other."""

    rows: Callable[[], Iterable[tuple[int, list[Cell]]]]
    """In order, each with its number and a cell for each of `columns`."""
    columns: Sequence[int]
    hidden: Collection[int]
    merges: Sequence[Merge]

    @classmethod
    def of(
        cls, rows: Mapping[int, Mapping[int, Cell]], hidden: Collection[int], merges: Sequence[Merge]
    ) -> Self:
        """From the values of each row, by column."""
        columns = sorted({column for values in rows.values() for column in values})
        check_memory(len(rows), len(columns), 0)

        def each() -> Iterator[tuple[int, list[Cell]]]:
            return ((number, list(map(values.get, columns))) for number, values in rows.items())

        return cls(each, columns, hidden, merges)

    def grid(self) -> Iterator[SourceRow]:
        """A cell that is merged down over several rows is seen as the value of each."""
        places = {column: index for index, column in enumerate(self.columns)}
        starting: dict[int, list[Merge]] = {}
        for merge in self.merges:
            if merge.bottom > merge.top and merge.left in places:
                starting.setdefault(merge.top, []).append(merge)
        carried: dict[int, tuple[int, Cell]] = {}
        previous = 0
        for number, cells in self.rows():
            if cells.count(None) == len(cells):
                continue
            if number > previous + 1:
                yield SourceRow(previous + 1, [])
            previous = number
            for merge in starting.get(number, ()):
                carried[places[merge.left]] = merge.bottom, cells[places[merge.left]]
            for index, (bottom, value) in carried.items():
                if number <= bottom:
                    cells[index] = value
            yield SourceRow(number, cells)


class Book(Protocol):
    visible: Mapping[str, bool]
    """By the name of each sheet of cells."""

    def sheet(self, name: str) -> Sheet: ...
