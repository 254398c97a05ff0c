"""How one column spells its values."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, tzinfo
from decimal import Decimal
from typing import Protocol

from crmferry.pushing.cell import Cell


@dataclass(frozen=True)
class Conventions:
    """What the user has settled."""

    zone: tzinfo
    """Of times that have no offset."""
    date_format: str | None = None
    decimal: str | None = None
    own_export: bool = False
    """Where a column is still ambiguous, prefer the way that `crmferry export` spells it."""


@dataclass(frozen=True)
class Money:
    amount: Decimal
    currencies: frozenset[str]
    """The ISO codes that its sign can stand for."""


Value = str | bool | int | Decimal | Money | date | datetime
Reader = Callable[[Cell], Value]
"""Reads a cell that is not blank. Raises ValueError, with a sentence for the user, for one that it cannot."""


class Survey(Protocol):
    """Looks at a whole column before any of it is read, so that one format holds for all."""

    def see(self, cell: Cell) -> None: ...

    def reader(self) -> Reader:
        """Raises UsageError, naming the column and the option that settles it, if the column is ambiguous."""
