"""How one column spells its values, and why a cell cannot be read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, tzinfo
from decimal import Decimal
from typing import Protocol

from crmferry import runtime
from crmferry.errors import UsageError
from crmferry.pushing.cell import BadCell, Cell, cell_text


@dataclass(frozen=True)
class Conventions:
    """What is known of a column before its cells are seen."""

    zone: tzinfo
    """Of times that have no offset."""
    date_format: str | None = None
    decimal: str | None = None
    own_export: bool = False
    """Where a column is still ambiguous, prefer the way that `crmferry export` spells it."""
    duration_unit: str | None = None
    day_zone: tzinfo | None = None
    """Of dates that have no time, if it is not `zone`."""
    from_hubspot: bool = False
    """Whether the cells may be HubSpot's own values, after a trip through a spreadsheet."""
    of_births: bool = False
    currencies: frozenset[str] = frozenset()
    """Those that the header may name."""
    year: int = field(default_factory=lambda: datetime.fromtimestamp(runtime.current().clock(), UTC).year)


@dataclass(frozen=True)
class Money:
    amount: Decimal
    currencies: frozenset[str]
    """The ISO codes that its sign can stand for."""


Value = str | bool | int | Decimal | Money | date | datetime


@dataclass(frozen=True)
class Reader:
    """Reads a cell that is not blank. Raises ValueError, with a sentence for the user, for one that it cannot."""

    read: Callable[[Cell], Value] = str
    shows: Callable[[Cell, str], bool] = lambda cell, held: False
    """Whether a cell is only what a spreadsheet makes of the value that HubSpot spells so."""
    way: str = ""
    """The order of day and month, or the decimal mark, if the column has shown it."""

    def __call__(self, cell: Cell) -> Value:
        return self.read(cell)


class AmbiguousError(UsageError):
    """A column's cells do not show which of two ways they are written in."""

    def __init__(self, message: str, readers: Mapping[str, Reader], likely: Reader | None = None) -> None:
        super().__init__(message)
        self.readers = readers
        self.likely = likely
        """The one to take if HubSpot's values do not settle it either."""


class Sniffer(Protocol):
    """Looks at a whole column before any of it is read, so that one format holds for all."""

    def see(self, cell: Cell) -> None: ...

    def reader(self) -> Reader:
        """Raises UsageError, naming the column and the option that settles it, if the column is ambiguous."""


EXACT_BELOW = 1e15
"""A spreadsheet keeps 15 digits."""


def quoted(cell: Cell) -> str:
    text = cell_text(cell)
    return repr(text if len(text) <= 60 else f"{text[:60]}…")


def refusal(cell: Cell, problem: str) -> ValueError:
    return ValueError(cell.reason if isinstance(cell, BadCell) else f"{quoted(cell)} {problem}.")


def rounded(cell: Cell) -> ValueError:
    return refusal(
        cell, "has been rounded by a spreadsheet. Get it again from the original, with the column set to Text"
    )
