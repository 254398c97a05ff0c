"""A source's rows as a typed table that SQL can work on."""

import re
from array import array
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from crmferry import tasks
from crmferry.catalog.schema import PRECISION, SCALE
from crmferry.errors import UsageError
from crmferry.pushing.cell import Cell, cell_text
from crmferry.pushing.notation.base import Conventions
from crmferry.pushing.notation.numbers import NumberSniffer
from crmferry.pushing.sources.base import Source
from crmferry.pushing.sources.reports import NOT_RECORDS

# Text becomes a number only if nothing is lost by it: not 00123, +4722 or 555 123 456.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}").fullmatch
_FRACTION = re.compile(
    rf"-?(0|[1-9][0-9]{{0,17}}|[1-9][0-9]{{0,2}}([.,'\s][0-9]{{3}}){{1,5}})[.,](?P<decimals>[0-9]{{1,{SCALE}}})"
).fullmatch
_FLOAT = re.compile(rf"-?(0|[1-9][0-9]{{0,17}})\.[0-9]{{{SCALE + 1},20}}").fullmatch
_GROUP_BYTES = 16 * 2**20
_CELL_BYTES = 150  # as a Python object, besides its text

Convert = Callable[[Any], object]


class _Column:
    """Finds the narrowest type that holds every cell."""

    def __init__(self, header: str, numbers_as_text: bool, decimal: str | None) -> None:
        self._numbers = NumberSniffer(header, Conventions(UTC, decimal=decimal))
        self._numbers_as_text = numbers_as_text
        self._kinds: set[str] = set()
        self._scale = 0
        self._fractions: dict[str, str] = {}
        """An example of each way in which the column's text has separators."""

    def see(self, cell: Cell) -> None:
        if cell is not None and "text" not in self._kinds:
            self._kinds.add(self._kind(cell))

    def _kind(self, cell: Cell) -> str:
        match cell:
            case str() if self._numbers_as_text:
                return self._kind_of_text(cell)
            case bool():
                return "boolean"
            case int() if abs(cell) < 2**63:
                return "integer"
            case float():
                return "integer" if cell.is_integer() and abs(cell) < 1e15 else "float"
            case Decimal() if abs(cell.adjusted()) < PRECISION - SCALE:
                scale = -int(cell.as_tuple().exponent)
                self._scale = max(self._scale, scale)
                return "decimal" if 0 <= scale <= SCALE else "float"
            case datetime():
                return "moment" if cell.tzinfo else "clock"
            case date():
                return "date"
        return "text"

    def _kind_of_text(self, text: str) -> str:
        if _INTEGER(text):
            return "integer"
        if fraction := _FRACTION(text):
            self._scale = max(self._scale, len(fraction["decimals"]))
        elif not _FLOAT(text):
            return "text"
        self._numbers.see(text)
        self._fractions.setdefault(re.sub("[0-9]", "0", text), text)
        return "decimal" if fraction else "float"

    def typed(self) -> tuple[pa.DataType, Convert]:
        kinds = self._kinds
        if kinds == {"integer"}:
            return pa.int64(), int
        if kinds == {"boolean"}:
            return pa.bool_(), bool
        if kinds == {"date"}:
            return pa.date32(), lambda day: day
        if kinds == {"moment"}:
            return pa.timestamp("us", "UTC"), lambda moment: moment
        if kinds in ({"clock"}, {"clock", "date"}):
            return pa.timestamp("us"), _as_datetime
        if kinds and kinds <= {"integer", "decimal", "float"} and (read := self._number_reader()):
            if "float" in kinds:
                return pa.float64(), lambda cell: float(read(cell) if type(cell) is str else cell)
            return pa.decimal128(PRECISION, self._scale), read
        return pa.string(), cell_text

    def _number_reader(self) -> Callable[[Cell], Any] | None:
        """None for a column that is ambiguous, or that only resembles numbers."""
        try:
            read = self._numbers.reader()
            for example in self._fractions.values():
                read(example)
        except (UsageError, ValueError):
            return None
        return read


def _as_datetime(day: date) -> datetime:
    return day if isinstance(day, datetime) else datetime.combine(day, time())


def stage(
    source: Source, path: Path, numbers_as_text: bool, decimal: str | None
) -> tuple[Sequence[int], list[str]]:
    """Writes the rows as Parquet. Gives their numbers, and a warning if any were left out."""
    if not source.headers:
        raise UsageError(f"There are no records in {source.name} for --query to work on.")
    columns = [_Column(header, numbers_as_text, decimal) for header in source.headers]
    numbers, left_out, longest = array("q"), [], 0
    for number, cells, flaw in source.rows():
        if flaw in NOT_RECORDS:
            left_out.append(number)
        elif flaw:  # past the query, nothing could say which rows it had spoiled
            raise UsageError(f"Row {number} of {source.name} cannot be given to --query. {flaw}")
        else:
            numbers.append(number)
            longest = max(longest, sum(len(cell) for cell in cells if isinstance(cell, str)))
            for column, cell in zip(columns, cells, strict=True):
                column.see(cell)
    types, converters = zip(*(column.typed() for column in columns), strict=True)
    schema = pa.schema(zip(source.headers, types, strict=True))
    rows = (row.cells for row in source.rows() if not row.flaw)
    with pq.ParquetWriter(path, schema) as writer:
        for batch in tasks.batched(rows, _GROUP_BYTES // (longest + _CELL_BYTES * len(columns)) + 1):
            arrays = [
                pa.array([None if cell is None else convert(cell) for cell in cells], type_)
                for cells, convert, type_ in zip(zip(*batch, strict=True), converters, types, strict=True)
            ]
            writer.write_batch(pa.record_batch(arrays, schema=schema))
    which = ", ".join(map(str, left_out[:10])) + ("…" if len(left_out) > 10 else "")
    warning = f"Totals and notes in {source.name} were left out of the query: row {which}."
    return numbers, [warning] if left_out else []
