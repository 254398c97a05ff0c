"""The parts of a report that are no records: totals, the headings of groups, and notes under the table."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import dropwhile, groupby, islice
from typing import NamedTuple

from crmferry.errors import UsageError
from crmferry.pushing.cell import BadCell, Cell
from crmferry.pushing.sources.base import Source, SourceRow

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


_MOST_LEVELS = 4
_LARGEST_GROUP = 100_000


class _Groups(NamedTuple):
    levels: int = 0
    """How many of the first columns name a group, the outermost first."""
    headings: Collection[int] = ()
    """The rows that hold only a group's name."""


def ungrouped(source: Source, sorted_columns: int) -> Source:
    """Each record with the name of its group. The header marks the first `sorted_columns` as sorted."""
    levels, headings = _between_subtotals(source.rows)
    for column in range(levels, sorted_columns):
        _check_not_grouped(source, column)
    if not (levels or headings):
        return source
    columns = " and ".join(source.headers[:levels])
    filled = [f"{source.name} is grouped by {columns}, so each record was given the name of its group."]
    return replace(
        source,
        rows=lambda: _named(source.rows(), levels, headings),
        warnings=[*source.warnings, *(filled if levels else [])],
    )


def _named(rows: Iterator[SourceRow], levels: int, headings: Collection[int]) -> Iterator[SourceRow]:
    names: list[Cell] = [None] * levels
    for row in rows:
        if row.flaw:
            yield row
            continue
        outer = min(_first_value(row), levels)
        names[outer:] = row.cells[outer:levels]
        yield SourceRow(
            row.number, [*names, *row.cells[levels:]], HEADING if row.number in headings else None
        )


def _first_value(row: SourceRow) -> int:
    return next(index for index, cell in enumerate(row.cells) if cell is not None)


def _between_subtotals(rows: Rows) -> _Groups:
    """A column names groups if it has values only in the first record, and in those that follow a total.

    An ordinary table shows within its first few rows that it has none.
    """
    levels, innermost = _MOST_LEVELS, 0
    starts: set[int] = set()
    has_headings, size, totals = True, 0, 0
    for row in rows():
        if row.flaw == TOTALS:
            has_headings &= size != 1  # a heading has records under it
            size, totals = 0, totals + 1
        elif not row.flaw:
            size += 1
            if size > 1:
                levels = min(levels, _first_value(row))
            else:
                levels = min(levels, len(row.cells) - 1) if starts or row.cells[0] is not None else 0
                innermost = max(innermost, _first_value(row))
                has_headings &= is_alone(row.cells)
                starts.add(row.number)
            if (levels <= innermost and not has_headings) or size > _LARGEST_GROUP:
                return _Groups()
    if totals < 2:
        return _Groups()
    return _Groups(levels if levels > innermost else 0, starts if has_headings and len(starts) > 1 else ())


def _check_not_grouped(source: Source, column: int) -> None:
    """Sorting puts blanks at one end. One between two values may stand for the value above, or may be meant."""
    records = (row for row in source.rows() if not row.flaw)
    runs = groupby(records, lambda row: row.cells[column] is None)
    starts = islice(dropwhile(lambda start: start[0], ((blank, next(run).number) for blank, run in runs)), 3)
    if len(found := list(starts)) == 3:
        raise UsageError(
            f"{source.name} looks like a report grouped by {source.headers[column]}, which is blank in row "
            f"{found[1][1]}. Export it as details only, or fill in the blanks. If they are meant, remove the "
            "arrow from that header."
        )
