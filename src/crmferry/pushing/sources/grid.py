"""The table within a grid of cells, as a sheet or a delimited file has it: its header, and its rows."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import dropwhile, islice, takewhile
from typing import NamedTuple

from crmferry.errors import UsageError
from crmferry.pushing.cell import Cell, cell_text
from crmferry.pushing.sources.base import HEADER_WITHIN_ROWS, Source, SourceRow, check_width
from crmferry.pushing.sources.reports import Rows, labelled, marked, ungrouped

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


_TOO_LONG = (
    "The row has more cells than the header, so its values may be in the wrong columns. "
    "Put quotes around a value that has the separator in it, or remove the extra cells."
)
_BESIDE_TABLE = (
    "The row has a value to the right of the last header. Give that column a header, or clear the cell."
)


def filled(rows: Iterator[SourceRow]) -> Iterator[SourceRow]:
    return (row for row in rows if row.cells.count(None) < len(row.cells))


def table_in(
    name: str, grid: Rows, known: Known, warnings: Sequence[str], places: Sequence[int] | None = None
) -> Source:
    """A sheet's grid may leave out empty columns, and `places` gives those that it has."""
    top = list(islice(filled(grid()), HEADER_WITHIN_ROWS))
    check_width(name, max((len(row.cells) for row in top), default=0))
    found = find_header(top, known)
    if found is None:
        raise UsageError(f"{name} is empty. It needs a header, and then a row for each record.")
    header = found.row
    if titles := top.index(header):
        above = "row above it was" if titles == 1 else f"{titles} rows above it were"
        warnings = [*warnings, f"The header of {name} is row {header.number}. The {above} skipped."]

    def body() -> Iterator[SourceRow]:
        return labelled(dropwhile(lambda row: row.number <= header.number, grid()))

    kept = _columns(header, body)
    width = kept[-1] + 1
    # Some programs end every row with a separator. Where only one row does, its cells have slipped.
    lengths = Counter(len(row.cells) for row in top[titles + 1 :])
    longest = max(len(header.cells), max(sorted(lengths), key=lengths.__getitem__, default=0))
    too_long = _TOO_LONG if places is None else _BESIDE_TABLE
    labels = set(header.cells) - {None}

    def rows() -> Iterator[SourceRow]:
        is_apart = False
        for row in body():
            cells = row.cells
            if (is_apart or not labels.isdisjoint(cells)) and _is_header(
                cells, labels, known if is_apart else None
            ):
                if _spelling(cells) == _spelling(header.cells):  # files that were joined repeat their header
                    continue
                raise UsageError(
                    f"Row {row.number} of {name} is the header of a second table, whose columns are not those "
                    f"of row {header.number}. Give each table a sheet or a file of its own."
                )
            is_apart = cells.count(None) == len(cells)
            if len(cells) == width == len(kept):
                yield row
                continue
            slipped = len(cells) > longest or any(cell is not None for cell in cells[width:])
            fitted = [cells[index] if index < len(cells) else None for index in kept]
            yield SourceRow(row.number, fitted, row.flaw or (too_long if slipped else None))

    names = column_names(header.cells, places)
    sorted_columns = sum(1 for _ in takewhile(lambda index: is_sorted(header.cells[index]), kept))
    source = Source(name, [names[index] for index in kept], lambda: marked(rows), warnings=warnings)
    return ungrouped(source, sorted_columns)


def _is_header(cells: Sequence[Cell], labels: Container[Cell], known: Known | None) -> bool:
    """Whether most of a row's cells are the header's, or all of them name columns."""
    texts = [cell for cell in cells if cell is not None]
    if len(texts) < 2:
        return False
    if 2 * sum(cell in labels for cell in texts) > len(texts):
        return True
    return known is not None and all(isinstance(cell, str) and known(cell) for cell in texts)


def _spelling(cells: Sequence[Cell]) -> dict[int, str]:
    return {at: str(cell).casefold() for at, cell in enumerate(cells) if cell is not None}


def _columns(header: SourceRow, body: Rows) -> list[int]:
    """Those with a header, and those without one that hold values."""
    named = [index for index, cell in enumerate(header.cells) if cell is not None]
    unnamed = [index for index, cell in enumerate(header.cells) if cell is None]
    if not unnamed:
        return named
    values: Counter[int] = Counter()
    rows = 0
    for _, cells, flaw in filled(body()):
        if not flaw:  # a report keeps a column for the labels of its totals
            rows += 1
            values.update(index for index in unnamed if index < len(cells) and cells[index] is not None)
    # A few values to the right of the last header are not a column, but rows that ran over.
    return sorted(named + [index for index, count in values.items() if index < named[-1] or count * 2 > rows])
