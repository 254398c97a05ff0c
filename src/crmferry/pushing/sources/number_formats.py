"""The few number formats that are part of a cell's meaning: leading zeros, a percentage and a currency."""

import re
from collections.abc import Callable
from functools import partial

from crmferry.pushing.cell import Amount, Cell, cell_text

Show = Callable[[float], Cell]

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
