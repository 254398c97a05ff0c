"""Rows that belong to a report, and are no records: totals, and notes under the table."""

import math
import re
from collections.abc import Callable, Iterator, Sequence

from crmferry.pushing.cell import BadCell, Cell
from crmferry.pushing.sources.base import SourceRow

TOTALS = "This is a totals row, not a record."
NOTE = "This is a note under the table, not a record. If it is a record, remove the empty row above it."

_LABEL = re.compile(
    r"((grand|sub|sous)[ -]?)?(totals?|totale|totaal|totalt|totaux|sum|summe|summa|suma|gesamt(summe|ergebnis)?"
    r"|zwischensumme|i alt|razem|итого|合計|合计|总计|総計)( g[eé]n[eé]ral)?"
    r"\s*:?\s*(\(?\d[\d,. ]*( \w+)?\)?)?",
    re.IGNORECASE,
)
_LONGEST_LABEL = 40
_FIGURE = re.compile(
    r"([A-Z]{3}|[A-Z]{0,2}\W{1,3})? ?\d[\d.,'\u2019\s]*(\W{1,2}|[A-Z]{3}|kr\.?)?|[-\u2013\u2014]"
)
_MOST_NOTES = 20

Rows = Callable[[], Iterator[SourceRow]]


def marked(rows: Rows) -> Iterator[SourceRow]:
    """Without the empty rows, and with a flaw on those that are not records."""
    # These are suspect only at the very end, so they wait until a record follows them.
    figures: SourceRow | None = None
    notes: list[SourceRow] = []
    for row, first, apart in _with_gaps(rows()):
        if type(first) is str and len(first) <= _LONGEST_LABEL and _is_labelled_total(first, row.cells):
            row = row._replace(flaw=TOTALS)
        if (apart or notes) and len(notes) < _MOST_NOTES and _is_remark(row.cells):
            notes.append(row)
            continue
        if figures or notes:
            yield from filter(None, [figures, *notes])
            figures, notes = None, []
        if row.cells[0] is None and _only_figures(row.cells):
            figures = row
        else:
            yield row
    if figures:
        yield figures._replace(flaw=TOTALS) if _adds_up(figures, rows) else figures
    for row in notes:
        yield row._replace(flaw=row.flaw or NOTE)


def _with_gaps(rows: Iterator[SourceRow]) -> Iterator[tuple[SourceRow, Cell, bool]]:
    """Each row that has anything, its first value, and whether an empty row sets it apart from the table."""
    gap, double_spaced = False, True
    for row in rows:
        first = row.cells[0]
        if first is None:
            first = next((cell for cell in row.cells if cell is not None), None)
        if first is None and not row.flaw:
            gap = True
        else:
            yield row, first, gap and not double_spaced
            gap, double_spaced = False, double_spaced and gap


def _is_labelled_total(first: str, cells: Sequence[Cell]) -> bool:
    return bool(_LABEL.fullmatch(first)) and _only_figures(cells[cells.index(first) + 1 :])


def _only_figures(cells: Sequence[Cell]) -> bool:
    return all(cell is None or isinstance(cell, BadCell) or _is_figure(cell) for cell in cells)


def _is_figure(cell: Cell) -> bool:
    if isinstance(cell, str):
        return len(cell) <= _LONGEST_LABEL and bool(_FIGURE.fullmatch(cell))
    return type(cell) is not bool and isinstance(cell, int | float)


def _is_remark(cells: Sequence[Cell]) -> bool:
    first = cells[0]
    alone = len(cells) > 1 and cells.count(None) == len(cells) - 1
    return alone and isinstance(first, str) and " " in first


def _adds_up(last: SourceRow, rows: Rows) -> bool:
    """Whether a row with no label holds the sum of a column, under either decimal mark."""
    terms = {
        (index, mark): [0.0, 0] for index, cell in enumerate(last.cells) if _is_figure(cell) for mark in ".,"
    }
    for row in rows():
        if row.number == last.number:
            break
        for (index, mark), running in terms.items():
            if size := _size(row.cells[index], mark):
                running[0] += size
                running[1] += 1
    return any(
        count > 1 and math.isclose(total, _size(last.cells[index], mark), abs_tol=0.011)
        for (index, mark), (total, count) in terms.items()
    )


def _size(cell: Cell, mark: str) -> float:
    try:
        if isinstance(cell, str):
            return float(re.sub(rf"[^-0-9{mark}]", "", cell).replace(mark, "."))
        return float(cell) if isinstance(cell, int | float) else 0.0
    except ValueError:
        return 0.0
