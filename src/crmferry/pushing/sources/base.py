"""What every source gives, which is headers and rows of clean cells, and how large it may be."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import NamedTuple

from crmferry.errors import UsageError
from crmferry.pushing.cell import BadCell, Cell, cell_text


class SourceRow(NamedTuple):
    number: int
    """As the user would find it: the line or the spreadsheet's row, or else the position from 1."""
    cells: Sequence[Cell]
    """One for each header."""
    flaw: str | None = None
    """Why the row must not be written, as for a totals row."""


@dataclass(frozen=True)
class Source:
    name: str
    """How to call it in a message: never with a password."""
    headers: Sequence[str]
    rows: Callable[[], Iterator[SourceRow]]
    """Goes through the rows, without the empty ones. It can be called again, and gives the same rows."""
    exported_at: datetime | None = None
    """When crmferry exported it, if the file says."""
    warnings: Sequence[str] = ()


LARGEST_FILE = 16 * 2**30
LARGEST_JSON_ARRAY = 64 * 2**20
LARGEST_UNPACKED_WORKBOOK = 300 * 2**20
LARGEST_BINARY_WORKBOOK = 32 * 2**20
"""Of .xls and .xlsb, whose cells take few bytes and are not counted beforehand."""
LARGEST_SHEET_IN_MEMORY = 700 * 2**20
MOST_COLUMNS = 16_384
LONGEST_CELL = 1_000_000
LONGEST_LINE = 16_000_000
HEADER_WITHIN_ROWS = 100


def check_size(name: str, size: int) -> None:
    if size > LARGEST_FILE:
        raise UsageError(f"{name} is larger than {LARGEST_FILE >> 30} GB. Split it, and push each part.")


def check_width(name: str, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise UsageError(
            f"{name} has more than {MOST_COLUMNS:,} columns. Check that it has one record in each row."
        )


# As Excel, Google Sheets and LibreOffice save them, in English and the larger European languages.
_ERROR = re.compile(
    r"#(N/[ADB]|NV|I/T|SAKNAS!|[¡¿]?(DIV/0|DELING\.DOOR\.0|REF|RIF|BEZUG|VERW|VALUE|VALEUR|VALORE?|WERT|WAARDE"
    r"|NUM|NÚM|NOMBRE|ZAHL|GETAL|NULL|NULO?|NAME|NOME?|NAAM|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN"
    r"|PYTHON|ERROR)[!?]|GETTING_DATA|#{4,})"
)
ASCII_PADDING = " \t\r\n\v\f\x00\x1a"  # fixed-width and DOS programs leave the last two
_PADDING = f"{ASCII_PADDING}\xa0\u202f\u200b\u200e\u200f\u202a\u202c\u202d\u2060\ufeff"
_SURROGATE = re.compile("[\ud800-\udfff]")


def error_cell(text: str) -> BadCell:
    return BadCell(text, f"{text} is a spreadsheet's error, not a value.")


def from_text(text: str) -> Cell:
    text = text.strip(ASCII_PADDING)
    if not text.isascii():
        text = text.strip().strip(_PADDING)
        if _SURROGATE.search(text):
            return BadCell(_SURROGATE.sub("\ufffd", text), "The text has a broken character.")
    if not text:
        return None
    if text[0] == "#" and _ERROR.fullmatch(text):
        return error_cell(text)
    if len(text) > LONGEST_CELL:
        return BadCell(f"{text[:40]}…", f"The text has more than {LONGEST_CELL:,} characters.")
    return text


def from_value(value: object) -> Cell:
    if type(value) is str:
        return from_text(value)
    match value:
        case None:
            return None
        case Enum():
            return from_value(value.value)
        case str():
            return from_text(str(value))
        case int():
            return value
        case float():
            return float(value) if math.isfinite(value) else _not_finite(value)
        case Decimal():
            return value if value.is_finite() else _not_finite(value)
        case date() if type(value) in (date, datetime):
            return value
    return _from_unusual(value)


def _not_finite(number: float | Decimal) -> Cell:
    # NaN is how data frames spell a blank.
    text = str(number)
    return None if "nan" in text.lower() else BadCell(text, f"{text} is not a number that HubSpot can hold.")


def _from_unusual(value: object) -> Cell:
    if type(value).__name__ in ("NaTType", "NAType"):  # pandas' blanks, without importing it
        return None
    match value:
        case datetime():
            return datetime.combine(value.date(), value.timetz())
        case date():
            return date(value.year, value.month, value.day)
        case bytes() | bytearray() | memoryview():
            return BadCell("(binary)", "Binary data cannot be written. Convert it to text.")
        case Mapping():
            return from_text(json.dumps(dict(value), ensure_ascii=False, default=str, skipkeys=True))
        case set() | frozenset():
            return _joined(sorted(value, key=str))
        case list() | tuple():
            return _joined(value)
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays
        kind = str(getattr(value, "dtype", ""))
        if kind == "datetime64[ns]" and hasattr(value, "astype"):  # which would come out as an integer
            return from_value(value.astype("datetime64[us]").tolist())
        return from_value(value.tolist())
    return from_text(str(value))


def _joined(values: Iterable[object]) -> Cell:
    cells = [cell for cell in map(from_value, values) if cell is not None]
    bad = next((cell for cell in cells if isinstance(cell, BadCell)), None)
    return bad or from_text(";".join(map(cell_text, cells)))
