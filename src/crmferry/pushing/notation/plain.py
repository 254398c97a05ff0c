"""Text, ids, booleans and domains."""

import re
from decimal import Decimal

from crmferry.catalog.values import truth
from crmferry.pushing.cell import BadCell, Cell, cell_text
from crmferry.pushing.notation.base import EXACT_BELOW, Reader, refusal, rounded
from crmferry.pushing.sameness import page_in_folder

_SCIENTIFIC = re.compile(r"[0-9]([.,][0-9]{1,20})?[eE]\+[0-9]{2,3}")
_WHOLE = re.compile(
    r"'?(?P<digits>-?[0-9]{1,19}"
    r"|[1-9][0-9]{0,2}(?P<group>[,.'\s\u2019])(?!000$)[0-9]{3}((?P=group)[0-9]{3}){0,5}"
    r"|[1-9][0-9]{0,2}(?P<many>[,.'\s\u2019])000((?P=many)[0-9]{3}){1,5})"
    r"([.,](0{1,2}|0{4,}|(?<=[0-9]{4}[.,])000))?"
)


def read_text(cell: Cell) -> str:
    if type(cell) is str:
        if "+" in cell and _SCIENTIFIC.fullmatch(cell):
            raise rounded(cell)
        return cell
    if isinstance(cell, BadCell):
        raise ValueError(cell.reason)
    if _has_lost_digits(cell):
        raise rounded(cell)
    return cell_text(cell)


def read_id(cell: Cell) -> int:
    if type(cell) is str and len(cell) < 19 and cell.isdecimal():
        return int(cell)
    if type(cell) is str and _SCIENTIFIC.fullmatch(cell):
        number = Decimal(cell.replace(",", "."))
        if number >= Decimal(EXACT_BELOW) or _has_lost_digits(number):
            raise rounded(cell)
        cell = number
    elif _has_lost_digits(cell):
        raise rounded(cell)
    # Only text can have separators: the float 1.234 is no id.
    whole = _WHOLE.fullmatch(text := cell_text(cell))
    if whole and (isinstance(cell, str) or "." not in text):
        value = int(re.sub(r"[^-0-9]", "", whole["digits"]))
        if abs(value) < 2**63:
            return value
    raise refusal(cell, "is not an id, which is a whole number")


def read_boolean(cell: Cell) -> bool:
    value = truth(cell_text(cell))
    if value is None:
        raise refusal(cell, "is neither yes nor no. Write true or false")
    return value


def _has_lost_digits(cell: Cell) -> bool:
    if isinstance(cell, Decimal):
        return int(cell.as_tuple().exponent) > 0 and cell.adjusted() > 5
    return isinstance(cell, float) and abs(cell) >= EXACT_BELOW


class DomainSniffer:
    """Several pages in one folder of a site are a directory's, and its domain would make one company of them all."""

    def __init__(self) -> None:
        self._first_pages: dict[str, str] = {}
        self._directories: set[str] = set()

    def see(self, cell: Cell) -> None:
        if found := _page(cell):
            folder, page = found
            if self._first_pages.setdefault(folder, page) != page:
                self._directories.add(folder)

    def reader(self) -> Reader:
        return Reader(self._read)

    def _read(self, cell: Cell) -> str:
        if self._directories and (found := _page(cell)) and found[0] in self._directories:
            raise refusal(cell, f"is one of several pages under {found[0]}. Give the company's own domain")
        return read_text(cell)


def _page(cell: Cell) -> tuple[str, str] | None:
    return page_in_folder(cell) if isinstance(cell, str) and "/" in cell else None
