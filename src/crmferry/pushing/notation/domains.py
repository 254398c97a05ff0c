"""Web addresses that stand for companies' domains."""

from crmferry.pushing.cell import Cell
from crmferry.pushing.notation.base import Reader
from crmferry.pushing.notation.plain import read_text
from crmferry.pushing.notation.refusals import refusal
from crmferry.pushing.sameness import page_in_folder


class DomainSurvey:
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
