"""OpenDocument spreadsheets.

calamine takes their error cells for blanks and tells nothing of how they look, and the libraries that do
hold the whole document as a tree. A cell states its own type and value, so the XML is read a row at a time.
"""

import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache
from xml.etree.ElementTree import Element, iterparse

from crmferry.pushing.cell import Cell
from crmferry.pushing.notation.currencies import in_country
from crmferry.pushing.sources.base import MOST_COLUMNS, error_cell, from_text, from_value
from crmferry.pushing.sources.workbooks.sheet import (
    PASSWORD,
    UNCALCULATED,
    Merge,
    Sheet,
    UnreadableError,
    check_memory,
    day_or_moment,
    from_days,
    shown_as,
)

_OFFICE, _TABLE, _TEXT, _STYLE, _NUMBER = (
    f"{{urn:oasis:names:tc:opendocument:xmlns:{name}:1.0}}"
    for name in ("office", "table", "text", "style", "datastyle")
)
_CALC = "{urn:org:documentfoundation:names:experimental:calc:xmlns:calcext:1.0}"
_DURATION = re.compile(r"(-)?P(?:(\d+)D)?T?(?:(\d+)H)?(?:(\d+)M)?(?:([\d.]+)S)?")
_TRUTHS = {"of:=TRUE()": True, "of:=FALSE()": False}
_SPACING = {f"{_TEXT}s": " ", f"{_TEXT}tab": "\t", f"{_TEXT}line-break": "\n"}


@dataclass
class _Table:
    rows: dict[int, dict[int, Cell]] = field(default_factory=dict)
    hidden: set[int] = field(default_factory=set)
    merges: list[Merge] = field(default_factory=list)
    column_styles: list[str | None] = field(default_factory=list)
    height: int = 0


class Ods:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        parts = archive.namelist()
        if "META-INF/manifest.xml" in parts and b"encryption-data" in archive.read("META-INF/manifest.xml"):
            raise UnreadableError(PASSWORD)
        self._styles: dict[str | None, Element] = {}
        self._number_styles: dict[str | None, Element] = {}
        self._code: Callable[[str | None], str] = cache(self._format_code)
        self._show = cache(shown_as)
        self._tables: dict[str, _Table] = {}
        self._visible: dict[str, bool] = {}
        self.visible: Mapping[str, bool] = self._visible
        self._rows = self._values = 0
        for part in ("styles.xml", "content.xml"):
            if part in parts:
                with archive.open(part) as stream:
                    self._read(element for _, element in iterparse(stream))

    def sheet(self, name: str) -> Sheet:
        table = self._tables[name]
        return Sheet.of(table.rows, table.hidden, table.merges)

    def _read(self, elements: Iterator[Element]) -> None:
        table = _Table()
        row_tag, column_tag, table_tag = (f"{_TABLE}table{part}" for part in ("-row", "-column", ""))
        for element in elements:
            if element.tag == row_tag:
                self._add_row(table, element)
                element.clear()
            elif element.tag == column_tag:
                count = min(_count(element, "columns-repeated"), MOST_COLUMNS - len(table.column_styles))
                table.column_styles += [element.get(f"{_TABLE}default-cell-style-name")] * count
            elif element.tag == table_tag:
                if name := element.get(f"{_TABLE}name"):  # a chart's own data has none
                    style = self._styles.get(element.get(f"{_TABLE}style-name"), ())
                    self._visible[name] = all(each.get(f"{_TABLE}display") != "false" for each in style)
                    self._tables[name] = table
                table = _Table()
                element.clear()
            elif element.tag.endswith("style") and (name := element.get(f"{_STYLE}name")):
                (self._number_styles if element.tag.startswith(_NUMBER) else self._styles)[name] = element

    def _add_row(self, table: _Table, row: Element) -> None:
        first, count = table.height + 1, _count(row, "rows-repeated")
        table.height += count
        values: dict[int, Cell] = {}
        column = 0
        for cell in row:
            repeats = _count(cell, "columns-repeated")
            if len(cell) or f"{_OFFICE}value-type" in cell.attrib or f"{_TABLE}formula" in cell.attrib:
                self._rows += 0 if values else count
                self._values += repeats * count
                check_memory(self._rows, len(values) + repeats, self._values)
                own = cell.get(f"{_TABLE}style-name") or row.get(f"{_TABLE}default-cell-style-name")
                for each in range(column, column + repeats):
                    inherited = table.column_styles[each] if each < len(table.column_styles) else None
                    values[each] = self._cell(cell, own or inherited)
                if (spanned := _count(cell, "rows-spanned")) > 1:
                    table.merges.append(Merge(first, first + spanned - 1, column))
            column += repeats
        if values:
            numbers = range(first, first + count)
            table.rows.update(dict.fromkeys(numbers, values))
            if row.get(f"{_TABLE}visibility", "visible") != "visible":
                table.hidden.update(numbers)

    def _cell(self, cell: Element, style: str | None) -> Cell:
        if cell.get(f"{_CALC}value-type") == "error":
            return error_cell(_shown(cell) or "#ERROR!")
        match kind := cell.get(f"{_OFFICE}value-type"):
            case "float" if (
                cell.get(f"{_TABLE}formula") in _TRUTHS
            ):  # as LibreOffice converts them from Excel
                return _TRUTHS[cell.attrib[f"{_TABLE}formula"]]
            case "float" | "percentage" | "currency":
                number = float(cell.attrib[f"{_OFFICE}value"])
                plain = "0%" if kind == "percentage" else '0"{}"'.format(cell.get(f"{_OFFICE}currency", ""))
                show = self._show(self._code(style) or plain)
                return show(number) if show else from_value(number)
            case "boolean":
                return cell.get(f"{_OFFICE}boolean-value") == "true"
            case "date":
                return day_or_moment(datetime.fromisoformat(cell.attrib[f"{_OFFICE}date-value"]))
            case "time":
                return from_days(_days(cell.attrib[f"{_OFFICE}time-value"]), self._code(style))
            case None if f"{_TABLE}formula" in cell.attrib and not len(cell):
                return UNCALCULATED
        return from_text(cell.get(f"{_OFFICE}string-value") or _shown(cell))

    def _format_code(self, name: str | None) -> str:
        """A cell style's format for positive numbers, as Excel would write it."""
        seen = set()
        while (style := self._styles.get(name)) is not None and name not in seen:
            if (number := self._number_styles.get(style.get(f"{_STYLE}data-style-name"))) is not None:
                # Where there are several sections, the one for positive numbers is a style of its own.
                if (section := number.find(f"{_STYLE}map")) is not None:
                    number = self._number_styles.get(section.get(f"{_STYLE}apply-style-name"), number)
                is_duration = number.get(f"{_NUMBER}truncate-on-overflow") == "false"
                return "[h]" if is_duration else "".join(_code_of(part, number) for part in number)
            seen.add(name)
            name = style.get(f"{_STYLE}parent-style-name")
        return ""


def _count(element: Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _code_of(part: Element, style: Element) -> str:
    match part.tag.removeprefix(_NUMBER):
        case "text" if style.tag == f"{_NUMBER}percentage-style":
            return part.text or ""
        case "text" | "currency-symbol":
            return '"{}"'.format(in_country(part.text or "", part.get(f"{_NUMBER}country", "")))
        case "number":
            digits = ["0"] * min(int(part.get(f"{_NUMBER}min-integer-digits", 0)), 99)
            for text in part:  # as the dash of 000-0000, placed from the right
                if 0 <= (at := len(digits) - 1 - int(text.get(f"{_NUMBER}position", 0))) < len(digits):
                    digits[at] += f'"{text.text or ""}"'
            grouping = "#," if part.get(f"{_NUMBER}grouping") == "true" else ""
            decimals = ".0" if int(part.get(f"{_NUMBER}decimal-places", 0)) else ""
            return f"{grouping}{''.join(digits) or '#'}{decimals}"
    return "E" if part.tag.endswith(("scientific-number", "fraction")) else ""


def _days(duration: str) -> float:
    if not (parts := _DURATION.fullmatch(duration)):
        raise ValueError(f"{duration[:20]!r} is not a time")
    days, hours, minutes, seconds = (float(each or 0) for each in parts.groups()[1:])
    return (days + hours / 24 + minutes / 1440 + seconds / 86_400) * (-1 if parts[1] else 1)


def _shown(cell: Element) -> str:
    """Without any comment that the cell has."""
    return "\n".join("".join(_pieces(paragraph)) for paragraph in cell.findall(f"{_TEXT}p"))


def _pieces(element: Element) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if child.tag in _SPACING:
            yield _SPACING[child.tag] * min(int(child.get(f"{_TEXT}c", 1)), 1000)
        elif child.tag != f"{_OFFICE}annotation":
            yield from _pieces(child)
        yield child.tail or ""
