"""Which row is the header, and what each column is called."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from crmferry.pushing.cell import Cell, cell_text
from crmferry.pushing.sources.base import SourceRow

Known = Callable[[str], bool]
"""Whether a text names a column that the push expects."""

_LONGEST_HEADER = 500
_MISREAD_MARK = "\ufeff".encode().decode(
    "cp1252"
)  # a spreadsheet may keep the byte-order mark as three letters


class Header(NamedTuple):
    row: SourceRow
    matches: int
    filled: int


def _name(cell: Cell) -> str:
    text = cell_text(cell).removeprefix(_MISREAD_MARK)
    return " ".join((text[:-1] if is_sorted(text) else text).split())


def is_sorted(header: Cell) -> bool:
    """Whether it ends in the arrow that a report puts on the columns that it is grouped or sorted by."""
    return isinstance(header, str) and header.endswith((" ↑", " ↓"))


def find_header(rows: Iterable[SourceRow], known: Known) -> Header | None:
    """The first row that names the most known columns or, if none does, the first that is too full for a title."""
    candidates = []
    for row in rows:
        if names := [_name(cell) for cell in row.cells if cell is not None]:
            matches = sum(len(name) <= _LONGEST_HEADER and known(name) for name in set(names))
            candidates.append(Header(row, matches, len(names)))
            if matches == len(row.cells) > 2:
                break
    widest = max((each.filled for each in candidates), default=0)
    return max(candidates, key=lambda each: (each.matches, each.filled * 2 > widest), default=None)


def _unnamed(index: int) -> str:
    from xlsxwriter.utility import xl_col_to_name  # slow to import, and seldom needed

    return f"Column {xl_col_to_name(index)}"


def column_names(cells: Sequence[Cell], places: Sequence[int] | None = None) -> list[str]:
    """A name of its own for each column, so that --map and --ignore can tell them apart."""
    names: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for index, cell in enumerate(cells):
        name = given = _name(cell) or _unnamed(places[index] if places else index)
        while name in names:
            repeats[given] = repeats.get(given, 1) + 1
            name = f"{given} ({repeats[given]})"
        names[name] = None
    return list(names)
