"""Lengths of time, which HubSpot keeps in milliseconds."""

import contextlib
import re
from decimal import Decimal

from crmferry.errors import UsageError
from crmferry.pushing.cell import Cell, cell_text
from crmferry.pushing.notation.base import Conventions, Reader, quoted, refusal
from crmferry.pushing.notation.calendars import MILLISECONDS, spelled_duration
from crmferry.pushing.notation.figures import read_figure
from crmferry.pushing.notation.numbers import NumberSniffer

_SECOND = MILLISECONDS["s"]
_IN_HEADER = re.compile(
    rf"[ _(\[]{{1,3}}(?:in[ _])?({'|'.join(MILLISECONDS)}|hh?:mm(?::ss)?|mm?:ss)[)\]]?$", re.IGNORECASE
)
_BRIEFEST_CALL = 10 * _SECOND


def without_unit(header: str) -> str:
    return _IN_HEADER.sub("", header)


class DurationSniffer:
    def __init__(self, header: str, conventions: Conventions, *, of_calls: bool) -> None:
        self._header = header
        self._numbers = NumberSniffer(header, conventions)
        self._of_calls = of_calls
        named = found[1].lower() if (found := _IN_HEADER.search(header)) else ""
        self._pair = named[0] if ":" in named else "m" if of_calls else None
        self._unit = MILLISECONDS.get("ms" if conventions.own_export else conventions.duration_unit or named)
        self._has_spelled = False
        self._brief: Cell = None
        self._brief_lead = 0
        """By how many the numbers that are too small for milliseconds outnumber the others."""

    def see(self, cell: Cell) -> None:
        text = cell_text(cell)
        if self._spelled(cell) is not None:
            self._has_spelled = True
            return
        self._numbers.see(cell)
        number = read_figure(text, ".") or read_figure(text, ",")
        if isinstance(number, Decimal) and self._of_calls:
            is_brief = 0 < number < _BRIEFEST_CALL and bool(number % _SECOND)
            self._brief = self._brief or (cell if is_brief else None)
            self._brief_lead += 1 if is_brief else -1

    def _spelled(self, cell: Cell) -> Decimal | None:
        return spelled_duration(cell, pair=self._pair) if isinstance(cell, str) else None

    def reader(self) -> Reader:
        numbers = self._numbers.reader()
        unit = self._unit or self._plausible_unit()

        def read(cell: Cell) -> Decimal:
            if (spelled := self._spelled(cell)) is not None:
                return spelled
            with contextlib.suppress(ValueError):
                if isinstance(number := numbers(cell), Decimal) and number >= 0:
                    return number * unit
            raise refusal(cell, "is not a length of time. Write it as 00:03:25 or 3m 25s")

        def shows(cell: Cell, held: str) -> bool:
            spelled, exact = self._spelled(cell), read_figure(held, ".")
            if spelled is None or not isinstance(exact, Decimal):
                return unit == 1 and numbers.shows(cell, held)
            return -_SECOND / 2 <= exact - spelled < _SECOND  # HubSpot's export has whole seconds

        return Reader(read, shows)

    def _plausible_unit(self) -> int:
        if self._brief_lead <= 0:
            return 1
        if self._has_spelled:
            return _SECOND
        raise UsageError(
            f"Column {self._header!r} is ambiguous: HubSpot counts milliseconds, which would make "
            f"{quoted(self._brief)} a very short call. Give its unit with --duration-unit seconds, minutes or ms."
        )
