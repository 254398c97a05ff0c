"""One version of one record."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple, Protocol

import msgspec


class Change(NamedTuple):
    name: str
    value: str | None
    at: int
    source: str


class Row(msgspec.Struct, frozen=True, gc=False):
    """Immutable, so that the search index can hold an older version at no cost."""

    id: int
    created: int
    updated: int
    serial: int | None = None
    """The place in the seeded data, from which the first values are worked out on demand."""
    values: Mapping[str, str | None] = MappingProxyType({})
    """What has been written since."""
    changes: tuple[Change, ...] = ()
    archived: int | None = None


class Source(Protocol):
    """Works out seeded values, so that a large account need not store them."""

    def values(self, serial: int, created: int) -> dict[str, str | None]: ...

    def value(self, serial: int, created: int, name: str) -> str | None: ...

    def history(self, serial: int, created: int, name: str) -> list[Change]: ...
