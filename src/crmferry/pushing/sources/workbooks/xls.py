"""Excel 97-2003 workbooks, which xlrd reads with their hidden rows and number formats."""

import io
from collections.abc import Mapping
from pathlib import Path

import xlrd

from crmferry.pushing.cell import Cell
from crmferry.pushing.sources.base import error_cell, from_text, from_value
from crmferry.pushing.sources.workbooks.sheet import (
    PASSWORD,
    Merge,
    Sheet,
    UnreadableError,
    from_days,
    shown_as,
)

# A newer workbook with a password is wrapped in the same container as an .xls.
_ENCRYPTED = "EncryptedPackage".encode("utf-16-le")


class Xls:
    def __init__(self, path: Path) -> None:
        data = path.read_bytes()
        try:
            self._book = xlrd.open_workbook(
                file_contents=data,
                formatting_info=True,
                ragged_rows=True,
                logfile=io.StringIO(),
                # Some report writers use a sector twice. Excel opens their files, and so do we.
                ignore_workbook_corruption=True,
            )
        except xlrd.XLRDError as error:
            if "encrypted" in str(error) or _ENCRYPTED in data:
                raise UnreadableError(PASSWORD) from None
            raise ValueError(error) from error
        except (xlrd.compdoc.CompDocError, AssertionError) as error:
            raise ValueError(error) from error
        self.visible: Mapping[str, bool] = {each.name: not each.visibility for each in self._book.sheets()}
        formats = (self._book.format_map.get(style.format_key) for style in self._book.xf_list)
        self._codes = [(each and each.format_str) or "" for each in formats]
        self._shows = list(map(shown_as, self._codes))

    def sheet(self, name: str) -> Sheet:
        sheet = self._book.sheet_by_name(name)
        rows = {
            row + 1: {
                column: self._cell(sheet.cell(row, column))
                for column, kind in enumerate(sheet.row_types(row))
                if kind not in (xlrd.XL_CELL_EMPTY, xlrd.XL_CELL_BLANK)
            }
            for row in range(sheet.nrows)
            if sheet.row_len(row)
        }
        return Sheet.of(
            {number: values for number, values in rows.items() if values},
            {row + 1 for row, info in sheet.rowinfo_map.items() if info.hidden},
            [Merge(top + 1, bottom, left) for top, bottom, left, _ in sheet.merged_cells],
        )

    def _cell(self, cell: xlrd.sheet.Cell) -> Cell:
        match cell.ctype:
            case xlrd.XL_CELL_TEXT:
                return from_text(cell.value)
            case xlrd.XL_CELL_BOOLEAN:
                return bool(cell.value)
            case xlrd.XL_CELL_ERROR:
                return error_cell(xlrd.error_text_from_code.get(cell.value, "#ERROR!"))
            case xlrd.XL_CELL_DATE:
                return from_days(cell.value, self._codes[cell.xf_index], bool(self._book.datemode))
        show = self._shows[cell.xf_index]
        return show(cell.value) if show else from_value(cell.value)
