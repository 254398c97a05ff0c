"""What a push needs from a file, a query or a data frame."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from crmferry.pushing.cell import Cell


class SourceRow(NamedTuple):
    number: int
    """As the user would find it: the line or the spreadsheet's row, or else the position from 1."""
    cells: Sequence[Cell]
    """One for each header."""
    flaw: str | None = None
    """Why the row must not be written, as for a totals row."""


@dataclass(frozen=True)
class Source:
    name: str
    """How to call it in a message: never with a password."""
    headers: Sequence[str]
    rows: Callable[[], Iterator[SourceRow]]
    """Goes through the rows, without the empty ones. It can be called again, and gives the same rows."""
    exported_at: datetime | None = None
    """When crmferry exported it, if the file says."""
    warnings: Sequence[str] = ()
