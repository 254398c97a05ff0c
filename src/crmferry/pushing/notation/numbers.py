"""Numbers and amounts, under either decimal mark."""

import re
import unicodedata
from decimal import Context, Decimal
from functools import partial
from typing import NamedTuple

from crmferry.catalog.schema import PRECISION, SCALE
from crmferry.errors import UsageError
from crmferry.pushing.cell import Amount, Cell
from crmferry.pushing.notation.base import Conventions, Money, Reader
from crmferry.pushing.notation.currencies import currencies
from crmferry.pushing.notation.refusals import EXACT_BELOW, quoted, refusal, rounded

_LONGEST = 80
_EXCEL_ROUNDS_FROM = 11  # the power of ten at which it stops showing every digit
_FLOAT_DIGITS = Context(prec=15)
_DASHES = str.maketrans("\u2212\u2013\u2019", "--'")
_PARTS = re.compile(
    r"(?P<before>[^0-9]*?)"
    r"(?P<figure>(?:[0-9]|(?<![^\W\d])[.,][0-9])(?:[0-9.,' ]*[0-9])?(?:[eE][-+]?[0-9]{1,3})?)"
    r"(?:[.,]-{1,2}|\.(?=$))?(?P<after>[^0-9]*)"
)


def _figure(mark: str, other: str) -> re.Pattern[str]:
    thousands = rf"[1-9][0-9]{{0,2}}(?P<group>[{other}' ])[0-9]{{3}}(?:(?P=group)[0-9]{{3}})*"
    lakhs = rf"[1-9][0-9]?(?:[{other}][0-9]{{2}})+[{other}][0-9]{{3}}" if other == "," else "(?!)"
    return re.compile(rf"(?:[0-9]*|{thousands}|{lakhs})(?:[{mark}][0-9]+)?|[0-9]+(?:[{mark}][0-9]+)?[eE].+")


_FIGURES = {".": _figure(".", ","), ",": _figure(",", ".")}
_PLAIN = {mark: re.compile(rf"-?[0-9]{{1,20}}(?:[{mark}][0-9]{{1,9}})?").fullmatch for mark in ".,"}


class _Parts(NamedTuple):
    figure: str
    negative: bool
    currencies: frozenset[str]


class NumberSurvey:
    def __init__(self, header: str, conventions: Conventions) -> None:
        self._header = header
        self._conventions = conventions
        self._proof: dict[str, str] = {}
        """For each decimal mark, a cell that makes sense only with it."""
        self._doubtful: dict[str, str] = {}
        """For each of the two characters, a cell in which it could be either kind of separator."""
        self._settled = _PLAIN["."]

    def see(self, cell: Cell) -> None:
        if type(cell) is not str or cell.isdecimal() or self._conventions.decimal:
            return
        if self._proof and self._settled(cell):
            return
        parts = _parts(cell)
        if parts is None or _is_rounded(parts.figure):
            return
        marks = [mark for mark, figure in _FIGURES.items() if figure.fullmatch(parts.figure)]
        if len(marks) == 1:
            self._proof.setdefault(marks[0], cell)
            self._settled = _PLAIN[marks[0]]
        elif marks and (separator := re.search("[.,]", parts.figure)):
            self._doubtful.setdefault(separator[0], cell)

    def reader(self) -> Reader:
        return partial(_read, self._conventions.decimal or self._mark())

    def _mark(self) -> str:
        if len(self._proof) == 1:
            return next(iter(self._proof))
        # Exports have decimal points, and never a comma of either kind.
        if not (self._proof or self._doubtful) or (
            self._conventions.own_export and "," not in self._doubtful
        ):
            return "."
        way_out = "Give --decimal . or --decimal , to say which is the decimal mark."
        if self._proof:
            point, comma = quoted(self._proof["."]), quoted(self._proof[","])
            raise UsageError(
                f"Column {self._header!r} writes numbers in two ways, as in {point} and {comma}. {way_out}"
            )
        separator, cell = min(self._doubtful.items())
        raise UsageError(
            f"Column {self._header!r} is ambiguous: the {separator!r} in {quoted(cell)} "
            f"could mark thousands or decimals. {way_out}"
        )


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
    parts = _parts(text)
    if parts is None:
        if "%" in text and _parts(text.replace("%", "")):
            raise refusal(
                text, "is a percentage. Write the number that HubSpot should hold, as 15 or 0.15 for 15%"
            )
        raise refusal(text, "is not a number")
    if _is_rounded(parts.figure):
        raise rounded(text)
    if not _FIGURES[mark].fullmatch(parts.figure):
        raise refusal(text, f"is not a number with {mark!r} as its decimal mark")
    digits = re.sub(rf"[^-+0-9eE{mark}]", "", parts.figure).replace(mark, ".")
    number = _checked(Decimal(f"-{digits}" if parts.negative else digits), text)
    return Money(number, parts.currencies) if parts.currencies else number


def _parts(text: str) -> _Parts | None:
    """A figure, and what its surroundings say: `-$5`, `$-5`, `(5 €)`, `5-`, `USD $5`."""
    if len(text) > _LONGEST:
        return None
    found = _PARTS.fullmatch(unicodedata.normalize("NFKC", text).translate(_DASHES).removeprefix("'"))
    if found is None:
        return None
    before, after = found["before"], found["after"]
    signs = re.sub(r"[^-+()]", "", before) + "|" + re.sub(r"[^-+()]", "", after)
    if signs not in ("|", "+|", "-|", "|-", "(|)") or re.search("[⁰¹²³⁴-⁹]", text):
        return None
    meanings = [currencies(sign) for sign in re.findall(r"[^-+()\s]+", f"{before} {after}")]
    codes = frozenset.intersection(*meanings) if meanings else frozenset()
    return None if meanings and not codes else _Parts(found["figure"], signs not in ("|", "+|"), codes)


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
