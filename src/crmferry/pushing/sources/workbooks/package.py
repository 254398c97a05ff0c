"""What .xlsx and .xlsb have in common. calamine reads their values.

It does not tell hidden rows or number formats, so each format goes through a sheet once for its `SheetLayout`.
It also holds every cell up to a sheet's last, so it is given a sparse sheet with the gaps closed.
"""

import posixpath
import zipfile
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO
from xml.parsers import expat

import python_calamine as calamine

from crmferry.pushing.cell import BadCell, Cell
from crmferry.pushing.sources.base import error_cell, from_value
from crmferry.pushing.sources.workbooks.sheet import Merge, Sheet, Show, check_memory, shown_as

Attributes = dict[str, str]
Mark = Show | BadCell
"""A format that changes what a number means, or why a cell has no value."""

LONG_TEXT = 24  # bytes; a cell takes more than that in memory, so a shorter text is already paid for
_BUILT_IN_FORMATS = {9: "0%", 10: "0.00%"}
_FEW_CELLS = 100_000


@dataclass
class SheetLayout:
    """Where a sheet's values are, and how they look. Rows count from 1, and columns from 0."""

    text_bytes: int
    """The file has a shared text once, but calamine copies it for each of its cells."""
    values: int = 0
    references: int = 0
    """How many rows and cells the file places, empty ones too."""
    rows: dict[int, int] = field(default_factory=dict)
    """Those with values, and the order in which they came."""
    columns: set[int] = field(default_factory=set)
    hidden: set[int] = field(default_factory=set)
    marks: defaultdict[int, list[Mark | None]] = field(default_factory=lambda: defaultdict(list))
    """By column, and then in the order of `rows`."""

    def add(self, row: int, column: int, mark: Mark | None) -> None:
        self.values += 1
        if row not in self.rows or column not in self.columns:
            self.rows.setdefault(row, len(self.rows))
            self.columns.add(column)
            self.check(len(self.rows), len(self.columns))
        if mark:
            marks, index = self.marks[column], self.rows[row]
            marks += [None] * (index + 1 - len(marks))
            marks[index] = mark

    def check(self, rows: int, columns: int) -> None:
        check_memory(rows, columns, self.values, self.text_bytes)


class Package(ABC):
    relationships: str
    """The part that says which part holds each sheet."""

    def __init__(self, path: Path, archive: zipfile.ZipFile) -> None:
        self._path = path
        self._archive = archive
        self._parts = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        with _values(path) as book:
            self.visible: Mapping[str, bool] = {
                each.name: each.visible == calamine.SheetVisibleEnum.Visible
                for each in book.sheets_metadata
                if each.typ == calamine.SheetTypeEnum.WorkSheet
            }

    @abstractmethod
    def relationship(self, sheet: str) -> str: ...

    @abstractmethod
    def scan(self, part: str, layout: SheetLayout) -> None: ...

    @abstractmethod
    def moved(self, data: bytes, rows: Mapping[int, int], columns: Mapping[int, int]) -> tuple[bytes, int]:
        """A sheet with its rows and columns in new places, and how many references were found in it."""

    def sheet(self, name: str) -> Sheet:
        targets = {each.get("Id"): each.get("Target", "") for _, each in self.elements(self.relationships)}
        part = posixpath.normpath(posixpath.join("/xl", targets[self.relationship(name)])).lstrip("/").lower()
        layout = SheetLayout(sum(each.file_size for each in self._archive.infolist()))
        self.scan(part, layout)
        path = self._path
        rows: Sequence[int] = range(1, max(layout.rows, default=0) + 1)
        columns: Sequence[int] = range(max(layout.columns, default=-1) + 1)
        is_sparse = len(rows) * len(columns) > 1.5 * len(layout.rows) * len(layout.columns) + _FEW_CELLS
        if is_sparse and (packed := self._without_gaps(part, layout)):
            path, rows, columns = packed, sorted(layout.rows), sorted(layout.columns)
        layout.check(len(rows), len(columns))
        with _values(path) as book:
            values = book.get_sheet_by_name(name, load_merged_cells=True)
        merges = [Merge(top + 1, bottom + 1, left) for (top, left), (bottom, _) in values.merged_cell_ranges]
        return Sheet(lambda: _rows(values, layout, rows, columns), columns, layout.hidden, merges)

    def _without_gaps(self, part: str, layout: SheetLayout) -> Path | None:
        """None for a sheet whose cells do not all say where they are."""
        rows = {row: index for index, row in enumerate(sorted(layout.rows), 1)}
        columns = {column: index for index, column in enumerate(sorted(layout.columns))}
        data, references = self.moved(self.read(part), rows, columns)
        if references != layout.references:
            return None
        path = self._path.with_name("without gaps")
        with zipfile.ZipFile(path, "w") as copy:
            for each, name in self._parts.items():
                copy.writestr(name, data if each == part else self.read(each))
        return path

    def read(self, part: str) -> bytes:
        """Nothing, for a part that the workbook can do without."""
        return self._archive.read(self._parts[part]) if part in self._parts else b""

    def open(self, part: str) -> IO[bytes]:
        return self._archive.open(self._parts[part])

    def elements(self, part: str) -> list[tuple[str, Attributes]]:
        found: list[tuple[str, Attributes]] = []

        def start(tag: str, attributes: Attributes) -> None:
            found.append((local(tag), {local(key): value for key, value in attributes.items()}))

        if data := self.read(part):
            xml_parser(start).Parse(data, True)
        return found


def formats_by_style(codes: Mapping[int, str], styles: Sequence[int]) -> dict[int, Show]:
    """From the workbook's own format codes by id, and the id that each style has."""
    shows = {id_: shown_as(code) for id_, code in {**_BUILT_IN_FORMATS, **codes}.items()}
    return {index: show for index, id_ in enumerate(styles) if (show := shows.get(id_))}


def xml_parser(start: Callable[[str, Attributes], None]) -> expat.XMLParserType:
    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    return parser


def local(name: str) -> str:
    return name.rpartition(":")[2]


def _values(path: Path) -> calamine.CalamineWorkbook:
    with path.open("rb") as stream:  # given a path, calamine would go by its ending
        return calamine.CalamineWorkbook.from_filelike(stream)


def _rows(
    values: calamine.CalamineSheet, layout: SheetLayout, rows: Sequence[int], columns: Sequence[int]
) -> Iterator[tuple[int, list[Cell]]]:
    if values.start is None:
        return
    # calamine leaves out empty columns on the left, but not rows above.
    margin = [None] * values.start[1]
    marked = [(index, layout.marks[column]) for index, column in enumerate(columns) if column in layout.marks]
    found = values.iter_rows(preserve_errors=True, empty_as_none=True)
    for number in rows:
        given = next(found, ())
        if (order := layout.rows.get(number)) is None:
            continue
        cells = [*margin, *map(_cell, given)]
        cells += [None] * (len(columns) - len(cells))
        for index, marks in marked:
            if order < len(marks) and (mark := marks[order]):
                cells[index] = _marked(cells[index], mark)
        yield number, cells


def _cell(value: object) -> Cell:
    return error_cell(value.value) if isinstance(value, calamine.CellError) else from_value(value)


def _marked(cell: Cell, mark: Mark) -> Cell:
    if isinstance(mark, BadCell):
        return mark
    return mark(cell) if isinstance(cell, int | float) and type(cell) is not bool else cell
