"""Decodes an answer: fast where it is as documented, and with allowances where it is merely unusual.

Nothing stands in for a list or a cursor that is needed, since the answer would then look shorter than it is.
"""

import re
from decimal import Decimal
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

T = TypeVar("T")

# HubSpot cuts some texts in the middle of an emoji, which leaves half a surrogate pair.
_ESCAPES = re.compile(
    rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)
_EXACT_DECODER = msgspec.json.Decoder(float_hook=Decimal)
_EXACT_ENCODER = msgspec.json.Encoder(decimal_format="number")
_SCALARS = (inspect.StrType, inspect.IntType, inspect.FloatType, inspect.BoolType)
_type_info = cache(inspect.type_info)


@cache
def _decoder(answer: Any) -> msgspec.json.Decoder[Any]:
    # Not strict, because HubSpot spells an id now as a string, now as a number.
    return msgspec.json.Decoder(answer, strict=False)


def decode(content: bytes, answer: type[T]) -> T:
    """Raises ValueError if no sense can be made of it."""
    decoded: T
    try:
        decoded = _decoder(answer).decode(content or b"null")  # type: ignore[arg-type]
    except (msgspec.DecodeError, UnicodeDecodeError):
        usual = _usual(exactly(content), _type_info(answer))  # type: ignore[arg-type]
        decoded = _decoder(answer).decode(_EXACT_ENCODER.encode(usual))  # type: ignore[arg-type]
    return decoded


def exactly(content: bytes) -> Any:
    """Any JSON, with its numbers unrounded and its broken characters replaced."""
    content = _ESCAPES.sub(lambda found: rb"\ufffd" if found[1] else found[0], content)
    return _EXACT_DECODER.decode(content.decode("utf-8-sig", errors="replace") or "null")


def conforming(items: list[dict[str, Any]], shape: Any) -> list[dict[str, Any]]:
    """The items with all their fields, those of the struct `shape` in its types. Raises ValueError if it cannot be."""
    try:
        msgspec.convert(items, list[shape])
    except msgspec.ValidationError:
        items = _usual(items, _type_info(list[shape]))
        msgspec.convert(items, list[shape])
    return items


def text_of(value: object) -> str | None:
    """A JSON value that should have been text, as text."""
    return value if value is None or isinstance(value, str) else _EXACT_ENCODER.encode(value).decode()


def _plain(kind: inspect.Type) -> inspect.Type:
    """The first of a union's types, such as the one that is not None."""
    return _plain(kind.types[0]) if isinstance(kind, inspect.UnionType) else kind


def _usual(value: Any, kind: inspect.Type) -> Any:
    """The value as it is usually spelled. What cannot be spelled so is left for the decoder to refuse."""
    match _plain(kind), value:
        case inspect.StructType(fields=fields), dict():
            return _usual_fields(value, fields)
        case inspect.CollectionType(item_type=item), list():
            # Nulls alone must not pass for an empty list.
            return [_usual(each, item) for each in value if each is not None] or value
        case inspect.DictType(value_type=item), dict():
            return {name: _usual(each, item) for name, each in value.items() if each is not None}
        case inspect.StrType(), int() | float() | Decimal():
            return text_of(value)
        case inspect.IntType(), str() if value.strip().removeprefix("-").isdecimal():
            return int(value)
        case inspect.BoolType(), str() if value.lower() in ("true", "false"):
            return value.lower() == "true"
    return value


def _usual_fields(given: dict[str, Any], fields: tuple[inspect.Field, ...]) -> dict[str, Any]:
    usual = dict(given)
    for field in fields:
        if field.encode_name in given:
            value = usual[field.encode_name] = _usual(given[field.encode_name], field.type)
            if not field.required and _says_nothing(value, _plain(field.type)):
                del usual[field.encode_name]
    return usual


def _says_nothing(value: object, kind: inspect.Type) -> bool:
    """Whether an optional field is as good as absent."""
    if isinstance(value, list | dict):
        return isinstance(kind, _SCALARS) or not value
    if isinstance(value, str):
        return not isinstance(kind, inspect.StrType) and (isinstance(kind, _SCALARS) or not value)
    return value is None
