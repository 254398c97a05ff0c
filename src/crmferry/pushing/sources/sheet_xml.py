"""What calamine does not tell of a sheet: its hidden rows, its number formats, and its size before it is loaded."""

import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from xml.parsers import expat

from xlsxwriter.utility import xl_cell_to_rowcol

from crmferry.pushing.cell import BadCell
from crmferry.pushing.sources.number_formats import Show, shown_as
from crmferry.pushing.sources.sheet_size import SheetSize

Attributes = dict[str, str]
_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}
_UNCALCULATED = BadCell(
    "=…", "The formula was saved without its result. Open the workbook and save it again."
)
_LONG_TEXT = 24  # bytes; the XML of a cell is longer, so a shorter text is already paid for


@dataclass
class Appearance:
    """Rows count from 1, and columns from 0."""

    hidden: set[int] = field(default_factory=set)
    marks: defaultdict[int, list[Show | BadCell | None]] = field(default_factory=lambda: defaultdict(list))
    """By column and then row: a format that changes what a number means, or why the cell has no value."""


class Package:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._parts = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        self.unpacked = sum(part.file_size for part in archive.infolist())
        self.is_xlsx = "xl/workbook.xml" in self._parts
        self.is_open_document = "content.xml" in self._parts

    def check_open_document(self) -> None:
        self._parse("content.xml", _OpenDocumentScan(SheetSize(self.unpacked)).parser)

    def appearance(self, sheet: str) -> Appearance:
        """Raises `TooLargeError` as soon as the sheet proves to be."""
        size = SheetSize(self.unpacked)
        scan = _Scan(self._formats(), self._long_texts(), size)
        self._parse(self._sheet_part(sheet), scan.parser)
        scan.end_cell()
        size.check()
        return scan.found

    def _parse(self, part: str, parser: expat.XMLParserType) -> None:
        with self._archive.open(self._parts[part.lower()]) as stream:
            parser.ParseFile(stream)

    def _long_texts(self) -> dict[str, int]:
        """Their bytes, by their index. The file has a text once, but calamine copies it for each of its cells."""
        lengths: list[int] = []

        def start(tag: str, _: Attributes) -> None:
            if _local(tag) == "si":
                lengths.append(0)

        def characters(text: str) -> None:
            if lengths:
                lengths[-1] += len(text.encode())

        if "xl/sharedstrings.xml" in self._parts:
            parser = _parser(start)
            parser.CharacterDataHandler = characters
            self._parse("xl/sharedstrings.xml", parser)
        return {str(index): length for index, length in enumerate(lengths) if length > _LONG_TEXT}

    def _elements(self, part: str) -> list[tuple[str, Attributes]]:
        found: list[tuple[str, Attributes]] = []

        def start(tag: str, attributes: Attributes) -> None:
            found.append((_local(tag), {_local(key): value for key, value in attributes.items()}))

        if part in self._parts:
            self._parse(part, _parser(start))
        return found

    def _sheet_part(self, sheet: str) -> str:
        ids = {each["name"]: each["id"] for tag, each in self._elements("xl/workbook.xml") if tag == "sheet"}
        targets = {
            each.get("Id"): each.get("Target", "") for _, each in self._elements("xl/_rels/workbook.xml.rels")
        }
        return posixpath.normpath(posixpath.join("/xl", targets[ids[sheet]])).lstrip("/")

    def _formats(self) -> dict[str, Show]:
        """By the index of a cell's style."""
        codes, styles, section = dict(_BUILT_IN_FORMATS), [], ""
        for tag, attributes in self._elements("xl/styles.xml"):
            if tag in ("numFmts", "cellStyleXfs", "cellXfs", "dxfs"):
                section = tag
            elif (section, tag) == ("numFmts", "numFmt"):
                codes[attributes["numFmtId"]] = attributes["formatCode"]
            elif (section, tag) == ("cellXfs", "xf"):
                styles.append(attributes.get("numFmtId", ""))
        return {
            str(index): show for index, id_ in enumerate(styles) if (show := shown_as(codes.get(id_, "")))
        }


class _Scan:
    """Goes through an .xlsx sheet's XML."""

    def __init__(self, formats: dict[str, Show], long_texts: dict[str, int], size: SheetSize) -> None:
        self.found = Appearance()
        self.parser = _parser(self._start)
        self._formats = formats
        self._long_texts = long_texts
        self._size = size
        self._row, self._column = 0, -1
        self._cell: Attributes = {}
        self._awaits_result = False

    def _start(self, tag: str, attributes: Attributes) -> None:
        match tag if len(tag) == 1 else _local(tag):
            case "c":
                self.end_cell()
                self._cell = attributes
                place = attributes.get("r")
                self._column = _index(place.rstrip("0123456789")) if place else self._column + 1
            case "v" | "is":
                self._count()
                if show := self._formats.get(self._cell.get("s", "")):
                    self._mark(show)
                if self._awaits_result or (self._long_texts and self._cell.get("t") == "s"):
                    self.parser.CharacterDataHandler = self._value
            case "f" if self._cell:
                self._awaits_result = self._cell.get("t") != "str"  # whose result may well be empty
            case "row":
                self.end_cell()
                self._row, self._column = int(attributes.get("r", self._row + 1)), -1
                if attributes.get("hidden") in ("1", "true"):
                    self.found.hidden.add(self._row)
            case "extLst" | "conditionalFormatting" | "dataValidations":  # these have formulas too
                self.end_cell()

    def _count(self) -> None:
        size = self._size
        size.values += 1
        if self._column >= size.width or self._row > size.height:
            size.width, size.height = max(size.width, self._column + 1), max(size.height, self._row)
            size.check()

    def _mark(self, mark: Show | BadCell) -> None:
        column = self.found.marks[self._column]
        column += [None] * (self._row + 1 - len(column))
        column[self._row] = mark

    def _value(self, text: str) -> None:
        if self._cell.get("t") == "s":
            self._size.text += self._long_texts.get(text, 0)
        self._awaits_result = False
        self.parser.CharacterDataHandler = None

    def end_cell(self) -> None:
        self._cell = {}
        if self._awaits_result:
            self._count()
            self._mark(_UNCALCULATED)
            self._value("")


class _OpenDocumentScan:
    """Sizes an .ods file, whose sheets are all loaded at once, and which can repeat a row or a cell at no cost."""

    def __init__(self, size: SheetSize) -> None:
        self.parser = _parser(self._start)
        self._size = size
        self._row = self._column = 0
        self._rows = 1

    def _start(self, tag: str, attributes: Attributes) -> None:
        size = self._size
        if tag == "table:table":
            self._row = size.height
        elif tag == "table:table-row":
            self._rows = int(attributes.get("table:number-rows-repeated", 1))
            self._row, self._column = self._row + self._rows, 0
        elif tag in ("table:table-cell", "table:covered-table-cell"):
            columns = int(attributes.get("table:number-columns-repeated", 1))
            self._column += columns
            if "office:value-type" in attributes:
                size.values += columns * self._rows
                size.width, size.height = max(size.width, self._column), self._row
                size.check()


def _parser(start: Callable[[str, Attributes], None]) -> expat.XMLParserType:
    parser = expat.ParserCreate()
    parser.StartElementHandler = start
    return parser


def _local(name: str) -> str:
    return name.rpartition(":")[2]


@cache
def _index(letters: str) -> int:
    if not re.fullmatch("[A-Za-z]{1,3}", letters):
        raise ValueError(f"{letters[:20]!r} is not a column")
    return int(xl_cell_to_rowcol(f"{letters.upper()}1")[1])
