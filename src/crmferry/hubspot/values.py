"""Decodes a record's `properties`, which is most of the work of reading an answer."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from crmferry.hubspot.decoding import exactly, text_of

Row = tuple[str | None, ...]

_BY_NAME = msgspec.json.Decoder(dict[str, str | None])


def by_name(raw: msgspec.Raw) -> dict[str, str | None]:
    try:
        return _BY_NAME.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError):
        # Values are documented as text. Any other is taken as it is spelled.
        given = exactly(bytes(raw))
        return {name: text_of(value) for name, value in given.items()} if isinstance(given, dict) else {}


def row_reader(names: Iterable[str]) -> Callable[[msgspec.Raw], Row]:
    """Decodes these properties into a tuple, five times as fast as into a dict.

    Give the names sorted, as HubSpot does: any other order is as right, but slow.
    """
    fields = {f"f{position}": name for position, name in enumerate(names)}

    def slowly(raw: msgspec.Raw) -> Row:
        return tuple(map(by_name(raw).get, fields.values()))

    try:
        row: Any = msgspec.defstruct("Row", [(f, str | None, None) for f in fields], rename=fields, gc=False)
    except ValueError:  # a field's name cannot hold a quote or a backslash
        return slowly
    decoder = msgspec.json.Decoder(row)

    def read(raw: msgspec.Raw) -> Row:
        try:
            return msgspec.structs.astuple(decoder.decode(raw))
        except (msgspec.DecodeError, UnicodeDecodeError):
            return slowly(raw)

    return read
