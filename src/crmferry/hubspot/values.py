"""Decodes a record's `properties`, which is most of the work of reading an answer."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec

from crmferry.errors import UnavailableError

T = TypeVar("T")
Row = tuple[str | None, ...]

_BY_NAME = msgspec.json.Decoder(dict[str, str | None])


def by_name(raw: msgspec.Raw) -> dict[str, str | None]:
    return _decoded(_BY_NAME, raw)


def row_reader(names: Iterable[str]) -> Callable[[msgspec.Raw], Row]:
    """Decodes these properties into a tuple, five times as fast as into a dict.

    Give the names sorted, as HubSpot does: any other order is as right, but slow.
    """
    fields = {f"f{position}": name for position, name in enumerate(names)}
    try:
        row: Any = msgspec.defstruct("Row", [(f, str | None, None) for f in fields], rename=fields, gc=False)
    except ValueError:  # a field's name cannot hold a quote or a backslash
        return lambda raw: tuple(map(by_name(raw).get, fields.values()))
    decoder = msgspec.json.Decoder(row)
    return lambda raw: msgspec.structs.astuple(_decoded(decoder, raw))


def _decoded(decoder: msgspec.json.Decoder[T], raw: msgspec.Raw) -> T:
    try:
        return decoder.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UnavailableError(
            f"HubSpot sent a record whose properties are not text ({error}). Run it again later."
        ) from None
