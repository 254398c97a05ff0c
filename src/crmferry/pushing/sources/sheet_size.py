"""Refuses a workbook that would exhaust memory, before calamine loads it. calamine holds a sheet whole."""

from dataclasses import dataclass

from xlsxwriter.utility import xl_rowcol_to_cell

from crmferry.pushing.sources.limits import LARGEST_SHEET_IN_MEMORY

_BYTES_A_CELL = 32  # for the whole rectangle, so one far-off cell can cost more than all the others
_BYTES_A_VALUE = 32


class TooLargeError(Exception):
    """The rest of a sentence that begins with the file's name."""


@dataclass
class SheetSize:
    """What is known so far of a sheet that is being scanned."""

    text: int
    """Bytes, beginning with the unpacked workbook's, which bound those of its distinct texts."""
    height: int = 0
    width: int = 0
    values: int = 0

    def check(self) -> None:
        needed = self.height * self.width * _BYTES_A_CELL + self.values * _BYTES_A_VALUE + self.text
        if needed > LARGEST_SHEET_IN_MEMORY:
            corner = xl_rowcol_to_cell(self.height - 1, self.width - 1)
            raise TooLargeError(
                f"has a sheet that would take more than {LARGEST_SHEET_IN_MEMORY >> 20} MB of memory by cell "
                f"{corner}. Save it as CSV, or delete any stray cells out there."
            )
