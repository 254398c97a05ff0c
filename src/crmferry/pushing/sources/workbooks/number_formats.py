"""The number formats that are part of a cell's meaning: leading zeros, a percentage, a currency and a date."""

import locale
import re
from collections.abc import Callable
from datetime import datetime, time, timedelta
from functools import partial

from crmferry.pushing.cell import Amount, Cell, cell_text
from crmferry.pushing.notation.currencies import in_country
from crmferry.pushing.sources.cells import from_value

Show = Callable[[float], Cell]

_EPOCH = datetime.fromisoformat("1899-12-30")
_PADDING = re.compile(r"[_*].|\[(?!\$)[^]]*\]|\[\$-[^]]*\]")  # spacing, colours, conditions and locales
_LITERAL = re.compile(r'\[\$([^]-]+)[^]]*\]|"([^"]*)"|\\(.)|([$€£¥])')
_LOCALE = re.compile(r"\[\$[^]-]+-(?:([0-9A-Fa-f]+)|[a-z]+-([A-Z]{2}))\]")
_DIGIT = "\0"


def shown_as(code: str) -> Show | None:
    positive = _PADDING.sub("", code.partition(";")[0])
    bare = _LITERAL.sub("", positive)
    written = _LITERAL.sub(lambda literal: literal[literal.lastindex or 0], positive)
    if "%" in bare:
        return lambda number: f"{cell_text(number * 100)}%"
    # Its parts in turn: quoted or escaped text, and what lies between.
    parts = re.split(r'("[^"]*"|\\.)', positive)
    mask = "".join(
        part.strip('"\\') if at % 2 else re.sub("[0#]", _DIGIT, part) for at, part in enumerate(parts)
    )
    if re.fullmatch(r"\(?[+0][-0-9#./() ]*[0#]", written) and "." not in bare and _DIGIT in mask:
        return partial(_padded, mask, len(re.sub("[^0#]", "", bare).lstrip("#")))
    if re.fullmatch(r"[-#0?,. ()]+", bare) and (
        sign := re.sub(r"^[-#0?,.\s()]+|[-#0?,.\s()]+$", "", written)
    ):
        if found := _LOCALE.search(positive):
            sign = in_country(
                sign, found[2] or locale.windows_locale.get(int(found[1], 16) & 0xFFFF, "")[-2:]
            )
        return partial(_amount, sign)
    return None


def _padded(mask: str, fewest: int, number: float) -> Cell:
    """A postcode or a telephone number, such as 1234 under `00000` or `+0`."""
    if not (0 <= number < 1e15 and number == int(number)):
        return number
    places = mask.count(_DIGIT)
    digits = f"{int(number):0{fewest}}".rjust(places, "_")
    spare = len(digits) - places
    return mask.replace(_DIGIT, "{}").format(digits[: spare + 1], *digits[spare + 1 :]).replace("_", "")


def _amount(sign: str, number: float) -> Amount:
    amount = Amount(number)
    amount.sign = sign
    return amount


def from_days(days: float, code: str, from_1904: bool = False) -> Cell:
    """A number in a format of dates or times, as calamine gives it from .xlsx."""
    try:
        span = timedelta(milliseconds=round(days * 86_400_000))
        if re.search(r"(?i)\[(h+|m+|s+)\]", code):
            return from_value(span)
        if days < 1:
            return from_value((_EPOCH + span).time())
        # Excel believes in a 29 February 1900.
        return day_or_moment(_EPOCH + span + timedelta(days=1462 if from_1904 else days < 60))
    except (OverflowError, ValueError):
        return from_value(days)


def day_or_moment(moment: datetime) -> Cell:
    return moment.date() if moment.time() == time() else moment
