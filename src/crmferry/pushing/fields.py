"""From a cell to the text that HubSpot takes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from crmferry.catalog.labels import Choice, Choices
from crmferry.catalog.schema import Column
from crmferry.catalog.values import spell
from crmferry.hubspot.writes import LONGEST_TEXT
from crmferry.pushing.cell import BadCell, Cell, cell_text
from crmferry.pushing.mapping import Mapped
from crmferry.pushing.notation.base import Money, Reader, Value
from crmferry.pushing.sameness import comparable, same
from crmferry.text import unguarded

_EMAIL = re.compile(r"[^@\s]{1,64}@[^@\s.]{1,63}(\.[^@\s.]{1,63})+")
_TEXT = Column("")


class RowError(Exception):
    """The row cannot be written, for this reason."""


def wire(value: Value) -> str:
    if isinstance(value, datetime):
        return value.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    return value if isinstance(value, str) else spell(value.amount if isinstance(value, Money) else value)


@dataclass
class Field:
    mapped: Mapped
    choices: Choices | None = None
    labels_first: bool = False
    reader: Reader = str

    @property
    def column(self) -> Column:
        return self.mapped.column

    @property
    def name(self) -> str:
        return self.mapped.column.property_name

    def cell(self, cells: Sequence[Cell]) -> Cell:
        return (self.mapped.constant or None) if self.mapped.position is None else cells[self.mapped.position]

    def error(self, problem: str) -> RowError:
        return RowError(f"{self.mapped.header}: {problem}")

    def value(self, cell: Cell) -> Value:
        try:
            if isinstance(cell, BadCell):
                raise ValueError(cell.reason)
            return self.reader(cell)
        except (ValueError, OverflowError) as error:
            raise self.error(str(error)) from None

    def holds(self, cell: Cell, current: str | None) -> bool:
        """Whether the cell says what HubSpot has. Such a cell is neither validated nor sent."""
        if cell is None or not current:
            return cell is None and not (current or "").strip()
        if isinstance(cell, str | BadCell) and self._is_exported_as(cell_text(cell), current):
            return True
        try:
            value = self.value(cell)
            if isinstance(value, datetime):
                # The hour that a clock goes through twice has two readings.
                return any(same(wire(value.replace(fold=each)), current, self.column) for each in (0, 1))
            return any(same(each, current, self.column) for each in self._meanings(wire(value), current))
        except RowError:
            return False

    def _is_exported_as(self, text: str, current: str) -> bool:
        """Whether an export could have shown HubSpot's value as this text."""
        given, shown = comparable(text, _TEXT), current
        if self.choices and (self.labels_first or given not in self.choices.by_value):
            shown = self.choices.label(current, multiple=self.column.multiple)
        return given in (comparable(shown, _TEXT), comparable(unguarded(shown), _TEXT))

    def text(self, value: Value, current: str | None = None) -> str:
        """What to send for a value."""
        text = wire(value)
        if len(text) > LONGEST_TEXT:
            raise self.error(f"HubSpot holds {LONGEST_TEXT:,} characters, and this has {len(text):,}.")
        if self.name == "email" and not _EMAIL.fullmatch(text):
            raise self.error(f"{text!r:.80} is no email address.")
        meanings = self._meanings(text, current)
        if len(meanings) > 1:
            raise self.error(f"{text!r} could be {' or '.join(meanings)}. Give the one that you mean.")
        return meanings[0]

    def chosen(self, text: str) -> list[Choice]:
        assert self.choices is not None
        meant = self.choices.meant(text, labels_first=self.labels_first)
        if meant:
            return meant
        raise self.error(f"{text!r} is not one of its options. {self.choices.hint(text)}")

    def _meanings(self, text: str, current: str | None) -> list[str]:
        if self.choices is None:
            return [text.lower() if self.name == "email" else text]
        if not self.column.multiple:
            return list(dict.fromkeys(choice.value for choice in self.chosen(text)))
        # A leading semicolon adds to the options that the record has.
        kept = (current or "").split(";") if text.startswith(";") else []
        values = [self.chosen(part.strip())[0].value for part in text.split(";") if part.strip()]
        appends = ";" if text.startswith(";") and current is None else ""
        return [appends + ";".join(dict.fromkeys(filter(None, kept + values)))]
