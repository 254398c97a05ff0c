"""Reports that are grouped, and so name each group once, in its first row."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import dropwhile, groupby, islice
from typing import NamedTuple

from crmferry.errors import UsageError
from crmferry.pushing.cell import Cell
from crmferry.pushing.sources.base import Source, SourceRow
from crmferry.pushing.sources.totals import HEADING, TOTALS, Rows, is_alone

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
