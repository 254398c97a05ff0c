"""Rows that belong to a report, and are no records: totals, the headings of groups, and notes under the table."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from crmferry.pushing.cell import BadCell, Cell
from crmferry.pushing.sources.base import SourceRow

TOTALS = "This is a totals row, not a record."
HEADING = "This is the heading of a group in a report, not a record."
NOTE = "This is a note under the table, not a record. If it is a record, remove the empty row above it."
NOT_RECORDS = (TOTALS, HEADING, NOTE)

_TOTAL = (
    r"((grand|sub|sous)[ -]?)?(totals?|totale|totaal|totalt|totaux|sum|summe|summa|suma|gesamt(summe|ergebnis)?"
    r"|zwischensumme|(teil)?ergebnis|i alt|razem|итого|合計|合计|总计|総計|小計|小计"
    r"|((record|row|unique|distinct) )?count|avg|average|anzahl|mittelwert|durchschnitt|moyenne|promedio)"
    r"( g[eé]n[eé]ral| records| rows)?"
)
_HOW_MANY = r"\s*:?\s*(\(?\d[\d,. ]*( \w+)?\)?)?"
_LABEL = re.compile(rf"{_TOTAL}{_HOW_MANY}|(sub[ -]?totals?\b|totals?( for |: )).+", re.IGNORECASE)
# Total Q1 is a total and Total Energies is not, so such a row must also add up.
_WITH_TOTAL = re.compile(r"\b(sub)?total|\b(sum|summe|totaal|gesamt\w*)\b", re.IGNORECASE)
# These are also the names of people and companies, so they count only beside or under a total.
_STATISTIC = re.compile(r"(grand )?(min|max|minimum|maximum|mean|median|unique|std ?dev)\.?:?", re.IGNORECASE)
_COUNTED_HEADING = re.compile(r".*\(\d[\d,. ]* (records?|rows?|items?)\)", re.IGNORECASE | re.DOTALL)
_FOOTER = re.compile(
    r"(copyright (©|\(c\)|\d)|© ?\d|confidential information|(generated|exported|printed) (by|on|at)\b"
    r"|page \d+ of \d+)",
    re.IGNORECASE,
)
_LONGEST_LABEL = 80
_FIGURE = re.compile(
    r"[-(]?([A-Z]{3}|[A-Z]{0,2}\W{1,3})? ?\d[\d.,'\u2019\s]*(\W{1,2}|[A-Z]{3}|kr\.?)?|[-\u2013\u2014]"
)
_MOST_NOTES = 20
_MOST_TERMS = 1000

Rows = Callable[[], Iterator[SourceRow]]


def labelled(rows: Iterator[SourceRow]) -> Iterator[SourceRow]:
    """With a flaw on each row that says that it is a total or a heading."""
    under_total = False
    latest: dict[int, Cell] = {}  # of the first cells, by column
    terms: list[Sequence[Cell]] = []  # the records since the last total
    fewest = 2
    for row in rows:
        cells = row.cells
        if not cells or cells[0] is None:
            at = next((index for index, cell in enumerate(cells) if cell is not None), None)
        else:
            at = 0
        if at is not None:
            first = cells[at]
            under_total = _is_total(cells, at, under_total, latest.get(at)) or (
                len(terms) < _MOST_TERMS and _may_be_total(cells, at) and _adds_up(cells, terms, fewest)
            )
            if under_total:
                row, terms, fewest = row._replace(flaw=TOTALS), [], 1
            else:
                if len(terms) < _MOST_TERMS:
                    terms.append(cells)
                latest[at] = first
                if (
                    type(first) is str
                    and first[-1] == ")"
                    and is_alone(cells)
                    and _COUNTED_HEADING.fullmatch(first)
                ):
                    row = row._replace(flaw=HEADING)
        yield row


def _is_total(cells: Sequence[Cell], at: int, under_total: bool, group: Cell) -> bool:
    """Whether a row has only labels and figures. It may begin with the name of the group above it."""
    first = cells[at]
    if type(first) is not str or len(first) > _LONGEST_LABEL or "@" in first:
        return False
    if first == group:  # merged down over its group's own subtotals
        at = next((index for index in range(at + 1, len(cells)) if cells[index] is not None), at)
        first = cells[at]
        if not (isinstance(first, str) and first.lower().startswith(("subtotal", "total"))):
            return False
    if not (
        _LABEL.fullmatch(first)
        or (under_total and _STATISTIC.fullmatch(first))
        or (isinstance(group, str) and group in first and _is_total_of(first, group))
    ):
        return False
    rest = [cell for cell in cells[at + 1 :] if not (isinstance(cell, str) and _is_label(cell))]
    return _only_figures(rest)


def _may_be_total(cells: Sequence[Cell], at: int) -> bool:
    first = cells[at]
    is_named = type(first) is str and "@" not in first and _WITH_TOTAL.search(first, 0, _LONGEST_LABEL)
    return bool(is_named) and _only_figures(cells[at + 1 :])


def _is_label(text: str) -> bool:
    return len(text) <= _LONGEST_LABEL and bool(_LABEL.fullmatch(text) or _STATISTIC.fullmatch(text))


def _is_total_of(text: str, group: str) -> bool:
    """As Excel and accounting programs write it: `East Total`, `East Max` or `Total East`."""
    return any(
        _is_label(rest.strip(" -:"))
        for rest in (text.removeprefix(group), text.removesuffix(group))
        if rest != text
    )


def is_alone(cells: Sequence[Cell]) -> bool:
    return len(cells) > 1 and cells.count(None) == len(cells) - 1


def marked(rows: Rows) -> Iterator[SourceRow]:
    """Without the empty rows, and with a flaw on those at the end that are not records."""
    # These are suspect only at the very end, so they wait until a record follows them.
    figures: SourceRow | None = None
    notes: list[SourceRow] = []
    for row, apart in _with_gaps(rows()):
        if not row.flaw and len(notes) < _MOST_NOTES and _may_be_note(row.cells, apart or bool(notes)):
            notes.append(row)
            continue
        if figures or notes:
            yield from filter(None, [figures, *notes])
            figures, notes = None, []
        if not row.flaw and (
            _only_figures(row.cells) if row.cells[0] is None else _may_be_total(row.cells, 0)
        ):
            figures = row
        else:
            yield row
    if figures:
        above = (row.cells for row in rows() if row.number < figures.number and row.flaw != TOTALS)
        yield figures._replace(flaw=TOTALS) if _adds_up(figures.cells, above) else figures
    # One sentence shows them all to be a footer, which may also have a line of one word.
    is_footer = any(" " in str(row.cells[0]) for row in notes)
    for row in notes:
        yield row._replace(flaw=NOTE) if is_footer and not _is_address(row.cells[0]) else row


def _is_address(cell: Cell) -> bool:
    return "@" in str(cell) and " " not in str(cell)


def _with_gaps(rows: Iterator[SourceRow]) -> Iterator[tuple[SourceRow, bool]]:
    """Each row that has anything, and whether an empty row or a total sets it apart from the table."""
    gap, double_spaced, under_total = False, True, False
    for row in rows:
        if row.cells[0] is None and not row.flaw and row.cells.count(None) == len(row.cells):
            gap = True
        else:
            yield row, under_total or (gap and not double_spaced)
            gap, double_spaced, under_total = False, double_spaced and gap, row.flaw == TOTALS


def _may_be_note(cells: Sequence[Cell], apart: bool) -> bool:
    first = cells[0]
    if type(first) is not str:
        return False
    if apart:
        return is_alone(cells) or first.endswith(":") or bool(_FOOTER.match(first))
    return cells[-1] is None and is_alone(cells) and bool(_FOOTER.match(first))


def _only_figures(cells: Sequence[Cell]) -> bool:
    return all(cell is None or isinstance(cell, BadCell) or _is_figure(cell) for cell in cells)


def _is_figure(cell: Cell) -> bool:
    if isinstance(cell, str):
        return len(cell) <= _LONGEST_LABEL and bool(_FIGURE.fullmatch(cell))
    return type(cell) is not bool and isinstance(cell, int | float)


def _adds_up(last: Sequence[Cell], above: Iterable[Sequence[Cell]], fewest: int = 2) -> bool:
    """Whether a row holds the sum of a column, under either decimal mark."""
    terms = {(index, mark): [0.0, 0] for index, cell in enumerate(last) if _is_figure(cell) for mark in ".,"}
    for cells in above:
        for (index, mark), running in terms.items():
            if index < len(cells) and (size := _size(cells[index], mark)):
                running[0] += size
                running[1] += 1
    return any(
        count >= fewest and math.isclose(total, _size(last[index], mark), abs_tol=0.011)
        for (index, mark), (total, count) in terms.items()
    )


def _size(cell: Cell, mark: str) -> float:
    try:
        if isinstance(cell, str):
            return float(re.sub(rf"[^-0-9{mark}]", "", cell).replace(mark, "."))
        return float(cell) if isinstance(cell, int | float) else 0.0
    except ValueError:
        return 0.0
