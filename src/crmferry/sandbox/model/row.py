"""One version of one record."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple, Protocol, Self

import msgspec


class Author(NamedTuple):
    """Who made a change, as a property's history names them."""

    source_type: str
    source_id: str | None = None
    user_id: int | None = None

    @classmethod
    def person(cls, user_id: int = 7001) -> Self:
        return cls("CRM_UI", f"userId:{user_id}", user_id)

    @classmethod
    def workflow(cls, enrollment_id: int = 5001) -> Self:
        return cls("AUTOMATION_PLATFORM", f"enrollmentId:{enrollment_id};actionExecutionIndex:0")

    @classmethod
    def file_import(cls, import_id: int = 3001, user_id: int = 7001) -> Self:
        return cls("IMPORT", str(import_id), user_id)

    @classmethod
    def integration(cls, app_id: int = 8) -> Self:
        return cls("INTEGRATION", str(app_id))


PERSON = Author.person()
IMPORT = Author.file_import()


class PropertyChange(NamedTuple):
    name: str
    value: str | None
    at: int
    author: Author


class Row(msgspec.Struct, frozen=True, gc=False):
    """Immutable, so that the search index can hold an older version at no cost."""

    id: int
    created: int
    updated: int
    serial: int | None = None
    """The place in the seeded data, from which the first values are worked out on demand."""
    values: Mapping[str, str | None] = MappingProxyType({})
    """What has been written since."""
    changes: tuple[PropertyChange, ...] = ()
    archived: int | None = None
    creator: Author = IMPORT


class SeededValues(Protocol):
    """Works out seeded values, so that a large account need not store them."""

    def values(self, serial: int, created: int) -> dict[str, str | None]: ...

    def value(self, serial: int, created: int, name: str) -> str | None: ...

    def history(self, serial: int, created: int, name: str) -> list[PropertyChange]: ...
