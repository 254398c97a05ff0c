"""Numbers and amounts, under either decimal mark."""

import contextlib
import re
from decimal import ROUND_HALF_UP, Context, Decimal

from crmferry.catalog.schema import PRECISION, SCALE, Type
from crmferry.catalog.values import parse, spell
from crmferry.pushing.cell import Amount, Cell
from crmferry.pushing.notation.base import (
    EXACT_BELOW,
    AmbiguousError,
    Conventions,
    Money,
    Reader,
    quoted,
    refusal,
    rounded,
)
from crmferry.pushing.notation.currencies import currencies
from crmferry.pushing.notation.figures import FIGURES, parts_of, read_figure
from crmferry.pushing.notation.resaved import is_resaved

_EXCEL_ROUNDS_FROM = 11  # the power of ten at which it stops showing every digit
_FLOAT_DIGITS = Context(prec=15)
_GROUPED_BY_COMMAS = re.compile(
    r"[-(]?[A-Z]{0,2}[$£] ?-?[0-9]+,[0-9]{3}\)?"
)  # nobody who writes $ first has decimal commas
_PADDED = re.compile(r"[0-9][.,][0-9]0$").search
_PLAIN = {mark: re.compile(rf"-?[0-9]{{1,20}}(?:[{mark}][0-9]{{1,9}})?").fullmatch for mark in ".,"}


class NumberSniffer:
    def __init__(self, header: str, conventions: Conventions) -> None:
        self._header = header
        self._conventions = conventions
        self._proof: dict[str, str] = {}
        """For each decimal mark, a cell that makes sense only with it."""
        self._doubtful: dict[str, str] = {}
        """For each of the two characters, a cell in which it could be either kind of separator."""
        self._settled = _PLAIN["."]
        self._has_typed = self._has_ungrouped = self._has_format = False

    def see(self, cell: Cell) -> None:
        if type(cell) is not str:
            self._has_typed = True
            return
        if cell.isdecimal():
            self._has_ungrouped = self._has_ungrouped or len(cell) > 3
            return
        if cell[-1] == "0" and not self._has_format:
            self._has_format = bool(_PADDED(cell))
        if self._conventions.decimal or (self._proof and self._settled(cell)):
            return
        parts = parts_of(cell)
        if parts is None or _is_rounded(parts.figure):
            return
        marks = [mark for mark, figure in FIGURES.items() if figure.fullmatch(parts.figure)]
        if len(marks) == 1 or (marks and _GROUPED_BY_COMMAS.fullmatch(cell)):
            self._proof.setdefault(marks[0], cell)
            self._settled = _PLAIN[marks[0]]
        elif marks and (separator := re.search("[.,]", parts.figure)):
            self._doubtful.setdefault(separator[0], cell)

    def reader(self) -> Reader:
        if mark := self._conventions.decimal:
            return self._reader(mark)
        if len(self._proof) == 1 or not (self._proof or self._doubtful):
            return self._reader(next(iter(self._proof), "."))
        readers = {mark: self._reader(mark) for mark in FIGURES}
        # Exports have decimal points, and never a comma of either kind.
        likely = readers["."] if self._conventions.own_export and "," not in self._doubtful else None
        if likely and (self._proof or self._has_ungrouped or not self._conventions.from_hubspot):
            return likely
        way_out = "Give --decimal . or --decimal , to say which is the decimal mark."
        if self._proof:
            point, comma = quoted(self._proof["."]), quoted(self._proof[","])
            problem = f"writes numbers in two ways, as in {point} and {comma}"
        else:
            separator, cell = min(self._doubtful.items())
            problem = f"is ambiguous: the {separator!r} in {quoted(cell)} could mark thousands or decimals"
        raise AmbiguousError(f"Column {self._header!r} {problem}. {way_out}", readers, likely)

    def _reader(self, mark: str) -> Reader:
        # A spreadsheet that expects decimal commas leaves 6600.5 as text, and makes 1234 of 1.234.
        is_misread = self._has_typed and len(self._proof.get(".", "")) in range(1, _FLOAT_DIGITS.prec)
        marks = (mark, ".," if is_misread else ".")

        def shows(cell: Cell, held: str) -> bool:
            with contextlib.suppress(ValueError):
                held = spell(parse(held, Type.DECIMAL))
            return is_resaved(cell, held, self._conventions.year, marks) or self._is_shown(cell, held, mark)

        def read(cell: Cell) -> Decimal | Money:
            number, codes = _read(mark, cell), self._conventions.currencies
            return Money(number, codes) if codes and isinstance(number, Decimal) else number

        return Reader(read, shows)

    def _is_shown(self, cell: Cell, held: str, mark: str) -> bool:
        """Whether the cell is the number in a format that shows fewer decimals, as CSV is saved."""
        shown, exact = isinstance(cell, str) and read_figure(cell, mark), read_figure(held, ".")
        number = shown.amount if isinstance(shown, Money) else shown
        if not (isinstance(number, Decimal) and isinstance(exact, Decimal)):
            return False
        places = -int(number.as_tuple().exponent)
        has_format = not _PLAIN[mark](str(cell)) or (self._has_format and places == 2)
        return has_format and number.scaleb(places) == exact.scaleb(places).to_integral_value(ROUND_HALF_UP)


def _read(mark: str, cell: Cell) -> Decimal | Money:
    if type(cell) is str:
        return Decimal(cell.replace(",", ".")) if _PLAIN[mark](cell) else _read_written(mark, cell)
    if isinstance(cell, float):
        if abs(cell) >= EXACT_BELOW:
            raise rounded(cell)
        number = _checked(Decimal(f"{cell:.15g}"), cell)
        codes = currencies(cell.sign) if isinstance(cell, Amount) else None
        return Money(number, codes) if codes else number
    if isinstance(cell, int | Decimal) and not isinstance(cell, bool):
        return _checked(Decimal(cell), cell)
    raise refusal(cell, "is not a number")


def _read_written(mark: str, text: str) -> Decimal | Money:
    parts = parts_of(text)
    if parts is None:
        if "%" in text and parts_of(text.replace("%", "")):
            raise refusal(
                text, "is a percentage. Write the number that HubSpot should hold, as 15 or 0.15 for 15%"
            )
        raise refusal(text, "is not a number")
    if _is_rounded(parts.figure):
        raise rounded(text)
    if not FIGURES[mark].fullmatch(parts.figure):
        raise refusal(text, f"is not a number with {mark!r} as its decimal mark")
    number = _checked(parts.value(mark), text)
    return Money(number, parts.currencies) if parts.currencies else number


def _is_rounded(figure: str) -> bool:
    found = re.fullmatch(r"[0-9][.,]?([0-9]*)[eE]\+?([0-9]+)", figure)
    return found is not None and int(found[2]) >= max(_EXCEL_ROUNDS_FROM, len(found[1]) + 1)


def _checked(number: Decimal, cell: Cell) -> Decimal:
    if number and abs(number.adjusted()) >= PRECISION:
        raise refusal(cell, "is too large or too small a number for HubSpot")
    _, digits, exponent = number.as_tuple()
    # So many decimals are what a float leaves behind: 0.1 + 0.2 prints as 0.30000000000000004.
    if int(exponent) < -SCALE and len(digits) in (16, 17):
        return number.normalize(_FLOAT_DIGITS)
    return number if number else Decimal(0)
