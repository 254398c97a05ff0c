"""Excel and OpenDocument workbooks."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from xml.parsers.expat import ExpatError

import python_calamine as calamine

from crmferry.errors import UsageError, nearest
from crmferry.pushing.cell import BadCell, Cell
from crmferry.pushing.sources.base import Source, SourceRow
from crmferry.pushing.sources.cells import error_cell, from_value
from crmferry.pushing.sources.grid import filled, table_in
from crmferry.pushing.sources.headers import Known, find_header
from crmferry.pushing.sources.limits import (
    HEADER_WITHIN_ROWS,
    LARGEST_BINARY_WORKBOOK,
    LARGEST_UNPACKED_WORKBOOK,
)
from crmferry.pushing.sources.number_formats import Show
from crmferry.pushing.sources.sheet_size import TooLargeError
from crmferry.pushing.sources.sheet_xml import Appearance, Package

_DAMAGE = (calamine.CalamineError, zipfile.BadZipFile, zlib.error, ExpatError, EOFError, OSError)


@dataclass(frozen=True)
class _Sheet:
    values: calamine.CalamineSheet
    appearance: Appearance | None
    """None in the formats whose appearance is not read."""

    def grid(self) -> Iterator[SourceRow]:
        if self.values.start is None:
            return
        looks = self.appearance or Appearance()
        # calamine leaves out empty columns on the left, but not rows above.
        margin = [None] * self.values.start[1]
        merged = self._merged_down()
        carried: dict[int, tuple[int, Cell]] = {}
        for number, values in enumerate(self.values.iter_rows(preserve_errors=True, empty_as_none=True), 1):
            cells = [*margin, *map(_cell, values)]
            for column, marks in looks.marks.items():
                if number < len(marks) and (mark := marks[number]):
                    cells += [None] * (column + 1 - len(cells))
                    cells[column] = _marked(cells[column], mark)
            # A cell that is merged down over several rows is seen as the value of each.
            for column, last in merged.get(number, ()):
                if column < len(cells):
                    carried[column] = last, cells[column]
            for column, (last, value) in carried.items():
                if number <= last and cells.count(None) < len(cells):
                    cells[column] = value
            yield SourceRow(number, cells)

    def _merged_down(self) -> dict[int, list[tuple[int, int]]]:
        """By first row, the column and the last row."""
        merged: dict[int, list[tuple[int, int]]] = {}
        with contextlib.suppress(calamine.MergedCellsNotSupported, calamine.MergedCellsNotLoaded):
            for (top, left), (bottom, _) in self.values.merged_cell_ranges:
                if bottom > top:
                    merged.setdefault(top + 1, []).append((left, bottom + 1))
        return merged

    def matches(self, known: Known) -> int | None:
        """None if it is empty."""
        header = find_header(islice(filled(self.grid()), HEADER_WITHIN_ROWS), known)
        return header.matches if header else None


def _cell(value: object) -> Cell:
    return error_cell(value.value) if isinstance(value, calamine.CellError) else from_value(value)


def _marked(cell: Cell, mark: Show | BadCell) -> Cell:
    if isinstance(mark, BadCell):
        return mark
    return mark(cell) if isinstance(cell, int | float) and type(cell) is not bool else cell


def read(name: str, path: Path, known: Known, sheet: str | None, hidden_rows: str | None) -> Source:
    try:
        with contextlib.ExitStack() as stack:
            chosen, warnings = _Workbook(name, path, stack).choose(sheet, known)
    except TooLargeError as error:
        raise UsageError(f"{name} {error}") from None
    except calamine.PasswordError:
        raise UsageError(f"{name} is protected by a password. Save a copy without one.") from None
    except (*_DAMAGE, KeyError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"{name} is damaged, or is not a workbook ({error}). Open it, and save it as .xlsx or CSV."
        ) from error
    if chosen.appearance is None:
        unseen = f"Hidden rows and number formats cannot be seen in {name}, as it is not .xlsx"
        if hidden_rows == "skip":
            raise UsageError(f"{unseen}. Save it as .xlsx to skip them.")
        warnings += [] if hidden_rows else [f"{unseen}. Every row was read."]
    source = table_in(name, chosen.grid, known, warnings)
    return _without_hidden(source, chosen.appearance.hidden, hidden_rows) if chosen.appearance else source


def _without_hidden(source: Source, hidden: set[int], choice: str | None) -> Source:
    if not hidden or choice == "include":
        return source
    if choice == "skip":
        return replace(source, rows=lambda: (row for row in source.rows() if row.number not in hidden))
    if numbers := [row.number for row in source.rows() if row.number in hidden]:
        which = f"row {numbers[0]}" if len(numbers) == 1 else f"{len(numbers):,} rows, from row {numbers[0]},"
        raise UsageError(
            f"{source.name} has {which} hidden or filtered out. Give --hidden-rows skip to push only the rows "
            "that you see, or --hidden-rows include to push them all."
        )
    return source


def _check_size(path: Path, package: Package | None) -> None:
    is_xml = package and (package.is_xlsx or package.is_open_document)
    largest = LARGEST_UNPACKED_WORKBOOK if is_xml else LARGEST_BINARY_WORKBOOK
    if (package.unpacked if package else path.stat().st_size) > largest:
        raise TooLargeError(f"unpacks to more than {largest >> 20} MB. Save the sheet as CSV.")
    if package and package.is_open_document:
        package.check_open_document()


class _Workbook:
    def __init__(self, name: str, path: Path, stack: contextlib.ExitStack) -> None:
        self._name = name
        self._package = None
        with path.open("rb") as stream:
            if stream.read(2) == b"PK":
                self._package = Package(stack.enter_context(zipfile.ZipFile(path)))
            _check_size(path, self._package)
            stream.seek(0)
            self._book = stack.enter_context(calamine.CalamineWorkbook.from_filelike(stream))

    def choose(self, wanted: str | None, known: Known) -> tuple[_Sheet, list[str]]:
        """The sheet that was named, or the only one that could be meant."""
        sheets = [each for each in self._book.sheets_metadata if each.typ == calamine.SheetTypeEnum.WorkSheet]
        if wanted is not None:
            names = [each.name for each in sheets]
            for name in names:
                if name.strip().casefold() == wanted.strip().casefold():
                    return self._load(name), []
            raise UsageError(f"--sheet: {self._name} has no sheet {wanted!r}. {nearest(wanted, names)}")
        names = [each.name for each in sheets if each.visible == calamine.SheetVisibleEnum.Visible]
        if len(names) == 1:
            return self._load(names[0]), []
        # One at a time, since each is whole in memory.
        matches = {name: count for name in names if (count := self._load(name).matches(known)) is not None}
        if not matches:
            raise UsageError(
                f"{self._name} shows no sheet with anything in it. Name a hidden one with --sheet."
            )
        # A sheet of notes may well have one cell such as "Name".
        enough = min(max(matches.values()), 2)
        match [name for name, count in matches.items() if count >= enough]:
            case [name]:
                others = [f"Only sheet {name!r} of {self._name} was read. --sheet chooses another."]
                return self._load(name), others if len(matches) > 1 else []
            case several:
                raise UsageError(
                    f"{self._name} has several sheets that could be meant: {', '.join(map(repr, several))}. "
                    "Name one with --sheet."
                )

    def _load(self, name: str) -> _Sheet:
        looks = self._package.appearance(name) if self._package and self._package.is_xlsx else None
        # calamine refuses to look for merged cells in OpenDocument.
        has_merges = not (self._package and self._package.is_open_document)
        return _Sheet(self._book.get_sheet_by_name(name, load_merged_cells=has_merges), looks)
