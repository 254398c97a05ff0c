"""The scopes that each table needs."""

from crmferry.catalog.names import Entry, Events, Lookup, entries_for
from crmferry.hubspot import subscriptions
from crmferry.hubspot.types import BY_TABLE, CUSTOM_SCOPES, ObjectType

CUSTOM_OBJECTS = ObjectType("custom_objects", "custom_object", "2-0", CUSTOM_SCOPES)
"""Stands for all of an account's custom objects, where they cannot be listed."""
SUBSCRIPTIONS = subscriptions.WRITE_SCOPES

_STARTERS = [BY_TABLE[name] for name in ("contacts", "companies", "deals", "tickets")]
_USUAL = [
    *(each for each in BY_TABLE.values() if each.writable),
    *(BY_TABLE[name] for name in ("feedback_submissions", "goals")),
    CUSTOM_OBJECTS,
]


def to_write(entry: Entry) -> tuple[str, ...]:
    """Beyond those to read it. Empty if crmferry never writes it."""
    return () if isinstance(entry, Lookup | Events) or not entry.type.writable else entry.type.write_scopes


def to_start_with() -> list[str]:
    """What a newcomer should tick."""
    owners = [entry for entry in entries_for([]) if entry.name == "owners"]
    return [scope for each in (*_STARTERS, *owners) for scope in each.scopes]


def usual() -> list[str]:
    """What OAuth asks for, unless told otherwise."""
    named = (scope for entry in entries_for(_USUAL) for scope in (*entry.scopes, *to_write(entry)))
    return sorted({*named, *SUBSCRIPTIONS})
