"""The number formats that are part of a cell's meaning: leading zeros, a percentage, a currency and a date."""

import re
from collections.abc import Callable
from datetime import datetime, time, timedelta
from functools import partial

from crmferry.pushing.cell import Amount, Cell, cell_text
from crmferry.pushing.sources.cells import from_value

Show = Callable[[float], Cell]

_EPOCH = datetime.fromisoformat("1899-12-30")
_PADDING = re.compile(r"[_*].|\[(?!\$)[^]]*\]|\[\$-[^]]*\]")  # spacing, colours, conditions and locales
_LITERAL = re.compile(r'\[\$([^]-]+)[^]]*\]|"([^"]*)"|\\(.)|([$€£¥])')


def shown_as(code: str) -> Show | None:
    positive = _PADDING.sub("", code.partition(";")[0])
    bare = _LITERAL.sub("", positive)
    written = _LITERAL.sub(lambda literal: literal[literal.lastindex or 0], positive)
    if "%" in bare:
        return lambda number: f"{cell_text(number * 100)}%"
    if re.fullmatch(r"\+?0[-0 /]*0", written):
        return partial(_padded, written)
    if re.fullmatch(r"[-#0?,. ()]+", bare) and (
        sign := re.sub(r"^[-#0?,.\s()]+|[-#0?,.\s()]+$", "", written)
    ):
        return partial(_amount, sign)
    return None


def _padded(mask: str, number: float) -> Cell:
    """A postcode or a customer number, such as 1234 under `00000`."""
    if not (0 <= number < 1e15 and number == int(number)):
        return number
    places = mask.count("0")
    digits = f"{int(number):0{places}}"
    spare = len(digits) - places
    return mask.replace("0", "{}").format(digits[: spare + 1], *digits[spare + 1 :])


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
