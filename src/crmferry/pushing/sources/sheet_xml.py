"""What an .xlsx sheet shows beyond its values, which calamine does not tell: hidden rows and number formats."""

import posixpath
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, reduce
from xml.parsers import expat

from crmferry.pushing.sources.number_formats import Show, shown_as

Attributes = dict[str, str]
_BUILT_IN_FORMATS = {"9": "0%", "10": "0.00%"}


@dataclass
class Appearance:
    """Rows count from 1, and columns from 0."""

    hidden: set[int] = field(default_factory=set)
    formats: defaultdict[int, dict[int, Show]] = field(default_factory=lambda: defaultdict(dict))
    """By column and then row, for the formats that change what a number means."""
    uncalculated: defaultdict[int, set[int]] = field(default_factory=lambda: defaultdict(set))
    """By column, the rows of formulas that were saved without a result."""
    height: int = 0
    width: int = 0


class Package:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._parts = {name.lower().replace("\\", "/"): name for name in archive.namelist()}

    @property
    def is_xlsx(self) -> bool:
        return "xl/workbook.xml" in self._parts

    @property
    def is_open_document(self) -> bool:
        return "content.xml" in self._parts

    def appearance(self, sheet: str) -> Appearance:
        scan = _Scan(self._formats())
        self._parse(self._sheet_part(sheet), scan.start, scan)
        scan.end_cell()
        return scan.found

    def _parse(
        self, part: str, start: Callable[[str, Attributes], None], scan: "_Scan | None" = None
    ) -> None:
        parser = expat.ParserCreate()
        parser.StartElementHandler = start
        if scan:
            scan.parser = parser
        with self._archive.open(self._parts[part.lower()]) as stream:
            parser.ParseFile(stream)

    def _elements(self, part: str) -> list[tuple[str, Attributes]]:
        found: list[tuple[str, Attributes]] = []

        def start(tag: str, attributes: Attributes) -> None:
            found.append((_local(tag), {_local(key): value for key, value in attributes.items()}))

        if part in self._parts:
            self._parse(part, start)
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
    parser: expat.XMLParserType

    def __init__(self, formats: dict[str, Show]) -> None:
        self.found = Appearance()
        self._formats = formats
        self._row, self._column = 0, -1
        self._cell: Attributes = {}
        self._awaits_result = False

    def start(self, tag: str, attributes: Attributes) -> None:
        found = self.found
        match tag if len(tag) == 1 else _local(tag):
            case "c":
                self.end_cell()
                self._cell = attributes
                place = attributes.get("r")
                self._column = _index(place.rstrip("0123456789")) if place else self._column + 1
            case "v" | "is":
                if self._column >= found.width:
                    found.width = self._column + 1
                if self._row > found.height:
                    found.height = self._row
                if show := self._formats.get(self._cell.get("s", "")):
                    found.formats[self._column][self._row] = show
                if self._awaits_result:
                    self.parser.CharacterDataHandler = self._result
            case "f" if self._cell:
                self._awaits_result = self._cell.get("t") != "str"  # whose result may well be empty
            case "row":
                self.end_cell()
                self._row, self._column = int(attributes.get("r", self._row + 1)), -1
                if attributes.get("hidden") in ("1", "true"):
                    found.hidden.add(self._row)
            case "extLst" | "conditionalFormatting" | "dataValidations":  # these have formulas too
                self.end_cell()

    def _result(self, text: str) -> None:
        self._awaits_result = False
        self.parser.CharacterDataHandler = None

    def end_cell(self) -> None:
        self._cell = {}
        if self._awaits_result:
            self.found.uncalculated[self._column].add(self._row)
            self._result("")


def _local(name: str) -> str:
    return name.rpartition(":")[2]


@cache
def _index(letters: str) -> int:
    if not re.fullmatch("[A-Za-z]{1,3}", letters):
        raise ValueError(f"{letters[:20]!r} is not a column")
    return reduce(lambda number, letter: number * 26 + ord(letter) - ord("A") + 1, letters.upper(), 0) - 1
