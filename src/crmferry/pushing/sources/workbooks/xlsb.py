"""The layout of a sheet in .xlsb, whose parts are the records that Microsoft's [MS-XLSB] describes."""

import struct
from collections.abc import Iterator, Mapping
from functools import cached_property

from xlrd import error_text_from_code

from crmferry.pushing.sources.base import error_cell
from crmferry.pushing.sources.workbooks.package import LONG_TEXT, Package, SheetLayout, formats_by_style
from crmferry.pushing.sources.workbooks.sheet import Show, UnreadableError

_ROW, _SHARED_TEXT_CELL, _SHARED_TEXT, _FORMAT, _STYLE, _SHEET = 0, 7, 19, 44, 47, 156
_BEGIN_CELL_STYLES, _END_CELL_STYLES = 617, 618
_VALUES = range(2, 12)
_ERRORS = (3, 11)
_UNREAD = {
    *range(13, 19),
    62,
}  # cells without a column, and rich text in place, which calamine takes for blanks
_HIDDEN = 0x10
_NUMBER = struct.Struct("<I")
_CELL = struct.Struct("<II")


class Xlsb(Package):
    relationships = "xl/_rels/workbook.bin.rels"

    def relationship(self, sheet: str) -> str:
        data, ids = self.read("xl/workbook.bin"), {}
        for kind, at, _ in _records(data):
            if kind == _SHEET:
                id_, at = _text(data, at + 8)
                ids[_text(data, at)[0]] = id_
        return ids[sheet]

    def scan(self, part: str, layout: SheetLayout) -> None:
        data, row = self.read(part), 0
        for kind, at, _ in _records(data):
            if kind == _ROW:
                layout.references += 1
                row = _NUMBER.unpack_from(data, at)[0] + 1
                if data[at + 11] & _HIDDEN:
                    layout.hidden.add(row)
            elif kind in _VALUES:
                layout.references += 1
                column, style = _CELL.unpack_from(data, at)
                if kind == _SHARED_TEXT_CELL:
                    layout.text_bytes += self._long_texts.get(_NUMBER.unpack_from(data, at + 8)[0], 0)
                if kind in _ERRORS:
                    layout.add(row, column, error_cell(error_text_from_code.get(data[at + 8], "#ERROR!")))
                else:
                    layout.add(row, column, self._formats.get(style & 0xFFFFFF))
            elif kind in _UNREAD:
                raise UnreadableError(
                    f"has cells in row {row} that cannot be read from .xlsb. Open it, and save it as .xlsx."
                )

    def moved(self, data: bytes, rows: Mapping[int, int], columns: Mapping[int, int]) -> tuple[bytes, int]:
        changed, references = bytearray(data), 0
        for kind, at, _ in _records(data):
            if kind == _ROW or kind in _VALUES:
                (old,) = _NUMBER.unpack_from(data, at)
                _NUMBER.pack_into(changed, at, rows.get(old + 1, 1) - 1 if kind == _ROW else columns[old])
                references += 1
        return bytes(changed), references

    @cached_property
    def _long_texts(self) -> dict[int, int]:
        """The bytes of each, by its index."""
        sizes = (
            size // 2 for kind, _, size in _records(self.read("xl/sharedstrings.bin")) if kind == _SHARED_TEXT
        )
        return {index: size for index, size in enumerate(sizes) if size > LONG_TEXT}

    @cached_property
    def _formats(self) -> dict[int, Show]:
        """By the index of a cell's style."""
        data, codes, styles, of_cells = self.read("xl/styles.bin"), {}, [], False
        for kind, at, _ in _records(data):
            if kind == _FORMAT:
                codes[int.from_bytes(data[at : at + 2], "little")] = _text(data, at + 2)[0]
            elif kind in (_BEGIN_CELL_STYLES, _END_CELL_STYLES):
                of_cells = kind == _BEGIN_CELL_STYLES
            elif kind == _STYLE and of_cells:
                styles.append(int.from_bytes(data[at + 2 : at + 4], "little"))
        return formats_by_style(codes, styles)


def _records(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The kind of each, where its content begins, and its size."""
    at = 0
    while at < len(data):
        kind, at = _varint(data, at)
        size, at = _varint(data, at)
        yield kind, at, size
        at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    number = 0
    for shift in (0, 7, 14, 21):
        byte = data[at]
        number, at = number | (byte & 0x7F) << shift, at + 1
        if byte < 0x80:
            break
    return number, at


def _text(data: bytes, at: int) -> tuple[str, int]:
    """It, and where it ends."""
    (length,) = _NUMBER.unpack_from(data, at)
    end = at + 4 + (0 if length == 0xFFFFFFFF else 2 * length)
    return data[at + 4 : end].decode("utf-16-le", "replace"), end
