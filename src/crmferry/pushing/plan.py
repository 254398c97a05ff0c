"""What a push intends for one record. The journal stores these, so a change here is a change of its format."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, msgpack

from crmferry.hubspot.associations import LinkType

Action = Literal["create", "update", "upsert", "archive", "subscription"]


class Link(Struct, frozen=True, array_like=True):
    table: str
    id: int
    types: tuple[LinkType, ...]
    """The unlabelled type first, unless only labels are added to a link that exists."""


class Write(Struct, omit_defaults=True):
    unit: str
    """What the rows of one record have in common: its id, or its identity if it is new."""
    action: Action
    id: int | None = None
    values: dict[str, str] = {}
    old: dict[str, str] | None = None
    """What `values` replace, if that was read."""
    links: list[Link] = []
    key: tuple[str, str] | None = None
    """A unique property and its value, by which the record can be found without waiting for search."""
    identities: list[str] = []
    """By which later runs will know that this one created the record."""
    exported: datetime | None = None
    """The date that the row had in the export that it came from."""
    rows: list[int] = []


encode = msgpack.encode
decode_write = msgpack.Decoder(Write).decode
decode_link = msgpack.Decoder(Link).decode
