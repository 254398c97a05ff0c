"""Every table that an account could have, and which of them a user's words mean."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from crmferry.catalog.schema import Table
from crmferry.catalog.tables import EVENTS, LOOKUPS, links_table
from crmferry.errors import UsageError, nearest
from crmferry.hubspot.types import ObjectType
from crmferry.options.parsing import is_wildcard, matches

_ENGAGEMENTS = ("calls", "emails", "meetings", "notes", "tasks")
_CUSTOM_OBJECTS, _CUSTOM_LINKS = "custom_objects", "custom_object_associations"


@dataclass(frozen=True)
class Objects:
    type: ObjectType

    @property
    def name(self) -> str:
        return self.type.table

    @property
    def scopes(self) -> tuple[str, ...]:
        return self.type.scopes


@dataclass(frozen=True)
class Links:
    type: ObjectType

    @property
    def name(self) -> str:
        return self.type.links_table

    @property
    def table(self) -> Table:
        return links_table(self.name)

    @property
    def scopes(self) -> tuple[str, ...]:
        return self.type.scopes


@dataclass(frozen=True)
class Lookup:
    table: Table
    scopes: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.table.name


@dataclass(frozen=True)
class Events:
    """A record of events. It can be large, so it is read only when named."""

    table: Table
    scopes: tuple[str, ...]

    @property
    def name(self) -> str:
        return self.table.name


Entry = Objects | Links | Lookup | Events


def entries_for(types: Sequence[ObjectType]) -> list[Entry]:
    return [
        *(Objects(each) for each in types),
        *(Links(each) for each in types if each.linkable),
        *(Lookup(table, scopes) for table, scopes in LOOKUPS.items()),
        *(Events(table, scopes) for table, scopes in EVENTS.items()),
    ]


def _aliases(entry: Entry) -> list[str]:
    """The names that other connectors use. Wildcards match these too."""
    match entry:
        case Objects(ObjectType(custom=True)):
            return [_CUSTOM_OBJECTS, entry.name.removeprefix("custom_") + "__c"]
        case Links(ObjectType(custom=True)):
            return [_CUSTOM_LINKS]
        case Objects() if entry.name in _ENGAGEMENTS:
            return [f"engagements_{entry.name}"]
        case Links(ObjectType(table="tasks")):
            return ["tasks_associations"]
    return []


def _bare(name: str) -> str:
    return re.sub("[-_ ]", "", name.lower())


def _singular(name: str) -> str:
    """As for companies, taxes and deals."""
    return re.sub("(?<=x)es$|s$", "", re.sub("ies$", "y", name))


def _forms(name: str) -> set[str]:
    """A name in the plural and the singular. Links go by their object's name in either, too."""
    stem, links, _ = _bare(name).partition("associations")
    if not links:
        return {stem, _singular(stem)}
    owners = (stem, f"{stem}s", re.sub("y$", "ies", stem))
    return {owner + ending for owner in owners for ending in (links, _singular(links))}


def _fits(pattern: str, name: str) -> bool:
    if not is_wildcard(pattern):
        return _bare(pattern) in _forms(name)
    # `deal_*` must not catch `deals`, so a pattern that spells its underscores is held to them.
    return matches(pattern, name if "_" in pattern else name.replace("_", ""))


def means(pattern: str, entry: Entry) -> bool:
    return any(_fits(pattern, name) for name in (entry.name, *_aliases(entry)))


def is_custom(pattern: str) -> bool:
    """Whether the pattern asks for custom objects, whichever there may be."""
    return pattern.lower().startswith("custom") or pattern.lower().endswith("__c")


def find(pattern: str, entries: Iterable[Entry], flag: str) -> list[Entry]:
    """The tables that a name or wildcard means. It is an error to mean none."""
    entries = list(entries)
    found = [entry for entry in entries if entry.name == pattern.lower()]
    found = found or [entry for entry in entries if means(pattern, entry)]
    every_custom = is_custom(pattern) and any(
        _fits(pattern, name) for name in (_CUSTOM_OBJECTS, _CUSTOM_LINKS)
    )
    if not found and not every_custom:
        hint = nearest(pattern, (entry.name for entry in entries))
        opening = f"{flag}: no" if flag else "No"
        raise UsageError(f"{opening} table matches {pattern!r}. {hint}")
    return found


def picked(patterns: Iterable[str], object_type: ObjectType, properties: Iterable[str]) -> set[str]:
    """The properties that any of the `table.property` patterns means."""
    split = (pattern.partition(".") for pattern in patterns)
    own = [column for table, _, column in split if means(table, Objects(object_type))]
    return {name for name in properties if any(matches(pattern, name) for pattern in own)}
