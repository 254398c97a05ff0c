"""The spellings of a number. What depends on the rest of the column is left to the caller."""

import re
import unicodedata
from decimal import Decimal
from typing import NamedTuple

from crmferry.pushing.notation.base import Money
from crmferry.pushing.notation.currencies import currencies

_LONGEST = 80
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


FIGURES = {".": _figure(".", ","), ",": _figure(",", ".")}


class Parts(NamedTuple):
    figure: str
    negative: bool
    currencies: frozenset[str]

    def value(self, mark: str) -> Decimal:
        digits = re.sub(rf"[^-+0-9eE{mark}]", "", self.figure).replace(mark, ".")
        return Decimal(f"-{digits}" if self.negative else digits)


def parts_of(text: str) -> Parts | None:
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
    return None if meanings and not codes else Parts(found["figure"], signs not in ("|", "+|"), codes)


def read_figure(text: str, mark: str) -> Decimal | Money | None:
    parts = parts_of(text)
    if parts is None or not FIGURES[mark].fullmatch(parts.figure):
        return None
    return Money(parts.value(mark), parts.currencies) if parts.currencies else parts.value(mark)
