"""Checking one written value against its property, and putting it in the form that is stored."""

import re
from collections.abc import Iterable

from ..model.properties import PropertySchema
from ..times import DAY, iso, iso_date, parse_time

_NUMBER = re.compile(r"-?([0-9]+\.?[0-9]*|\.[0-9]+)")
_EMAIL = re.compile(r"[^@\s,;]+@([^\W_][\w-]*\.)+(?P<top>[^\W\d_]{2,})")
_UNKNOWN_TOP_DOMAINS = ("con", "test", "invalid", "local", "localhost", "example")
_LONGEST_STRING = 65_536
_LAST_INSTANT = 253_402_300_799_999
# Read as milliseconds, this range would be 1970 to 1973; so it is taken for seconds.
_EPOCH_SECONDS = range(10**8, 10**11)


class BadValueError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def stored_form(
    prop: PropertySchema, value: str, current: str | None, lenient_dates: bool
) -> tuple[str, bool]:
    """The value as it will be stored, and whether it had to be bent to fit."""
    if not prop.writable:
        raise BadValueError(
            "READ_ONLY_VALUE", f'"{prop.name}" is a read only property; its value cannot be set.'
        )
    if not value:
        return value, False
    if len(value) > _LONGEST_STRING:
        raise BadValueError("INVALID_LENGTH", f"{prop.name} is longer than {_LONGEST_STRING} characters")
    if prop.type in ("date", "datetime"):
        return _time(prop, value, lenient_dates)
    if prop.type == "number" and not _NUMBER.fullmatch(value):
        raise BadValueError("INVALID_INTEGER", f"{value} was not a valid number")
    if prop.type == "bool":
        check_option(value, ("true", "false"))
    if prop.type == "enumeration":
        value = _enumeration(prop, value, current)
    return value, False


def check_option(value: str, options: Iterable[str]) -> None:
    allowed = list(options)
    if value not in allowed:
        message = f"{value} was not one of the allowed options: [{', '.join(allowed)}]"
        raise BadValueError("INVALID_OPTION", message)


def email_address(value: str) -> str:
    match = _EMAIL.fullmatch(value.lower())
    if match is None or match["top"] in _UNKNOWN_TOP_DOMAINS:
        raise BadValueError("INVALID_EMAIL", f"Email address {value} is invalid")
    return value.lower()


def _enumeration(prop: PropertySchema, value: str, current: str | None) -> str:
    several = prop.field_type == "checkbox"
    chosen = [part for part in value.split(";") if part] if several else [value]
    if prop.options or not prop.external_options:
        for part in chosen:
            check_option(part, prop.options)
    if several and current and value.startswith(";"):
        chosen[:0] = current.split(";")
    return ";".join(dict.fromkeys(chosen))


def _time(prop: PropertySchema, value: str, lenient: bool) -> tuple[str, bool]:
    given = parse_time(value)
    if given is None or not -_LAST_INSTANT // 5 < given <= _LAST_INSTANT:
        raise BadValueError("INVALID_DATE", f"{value} was not a valid {prop.type}")
    ms = given
    if lenient and value.isdigit() and given in _EPOCH_SECONDS and given % DAY:
        ms *= 1000
    if prop.type == "datetime":
        return iso(ms), ms != given
    if ms % DAY and not lenient:
        raise BadValueError("INVALID_DATE", f"{value} is at {iso(ms)[11:19]} UTC, not midnight")
    return iso_date(ms), ms != given or ms % DAY != 0
