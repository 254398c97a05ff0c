"""Tables whose rows are worked out from records: `property_history` and `engagements`."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.columns import columns_for
from crmferry.catalog.names import Objects, means, picked
from crmferry.catalog.schema import ID, Column, Table, Type
from crmferry.catalog.tables import ENGAGEMENTS, PROPERTY_HISTORY
from crmferry.catalog.values import parse_column
from crmferry.errors import UsageError
from crmferry.hubspot.metadata import Property
from crmferry.hubspot.types import ObjectType
from crmferry.options.parsing import is_wildcard
from crmferry.reading.batches import Page, Shape

Allowed = Callable[[ObjectType], Awaitable[Sequence[Property]]]
"""Gives the properties of a type that may be fetched."""

# The title and the body of each activity. Where there are two, the first that has a value is taken.
_WORDS = {
    "calls": ("hs_call_title", "hs_call_body"),
    "emails": ("hs_email_subject", "hs_email_text hs_email_html"),
    "meetings": ("hs_meeting_title", "hs_meeting_body"),
    "notes": ("", "hs_note_body"),
    "tasks": ("hs_task_subject", "hs_task_body"),
    "communications": ("", "hs_communication_body"),
    "postal_mail": ("", "hs_postal_mail_body"),
}


@dataclass(frozen=True)
class Feed:
    """The part of a table that comes from the records of one type. The table's first column says which."""

    table: Table
    type: ObjectType
    shape: Shape
    rows: Callable[[Sequence[Page]], pa.Table]

    @property
    def owner(self) -> Column:
        return self.table.columns[0]

    @property
    def label(self) -> str:
        """What its rows have in the `owner` column."""
        return label_of(self.table, self.type)

    @property
    def idle(self) -> bool:
        return self.only_grows and not self.shape.history

    @property
    def only_grows(self) -> bool:
        """HubSpot trims old history, which the copy keeps."""
        return self.table == PROPERTY_HISTORY


def label_of(table: Table, object_type: ObjectType) -> str:
    return object_type.table if table == PROPERTY_HISTORY else object_type.singular


def is_named(object_type: ObjectType, history: Sequence[str]) -> bool:
    """Whether its history was asked for by name, and not only through a wildcard."""
    tables = (pattern.partition(".")[0] for pattern in history)
    return any(not is_wildcard(name) and means(name, Objects(object_type)) for name in tables)


def needs_history() -> UsageError:
    return UsageError(
        "property_history needs --history, such as --history deals.dealstage,contacts.lifecyclestage."
    )


async def feeds_of(
    catalog: Catalog, table: Table, history: Sequence[str], allowed: Allowed, also: Sequence[str] = ()
) -> tuple[list[Feed], list[ObjectType]]:
    """The table's feeds, and the types that would have one if the key could read them.

    The tables in `also` get a feed although no history of theirs is asked for.
    """
    if table == ENGAGEMENTS:
        types = [each for each in await catalog.types() if each.activity]
    else:
        named = [pattern.partition(".")[0] for pattern in (*history, *also)]
        types = [each for each in await catalog.types() if any(means(name, Objects(each)) for name in named)]
    readable = await catalog.readable(types)

    async def feed(object_type: ObjectType) -> Feed:
        definitions = await allowed(object_type)
        if table == ENGAGEMENTS:
            return _engagements(object_type, definitions)
        return _history(object_type, definitions, history)

    return await tasks.gather(map(feed, readable)), [each for each in types if each not in readable]


def _history(object_type: ObjectType, definitions: Sequence[Property], patterns: Sequence[str]) -> Feed:
    names = picked(patterns, object_type, [each.name for each in definitions if not each.ticking])
    # Computed values are read too, since only they show that such a property has changed.
    computed = columns_for(each for each in definitions if each.name in names and each.computed)
    shape = Shape(computed, sorted(names))
    return Feed(PROPERTY_HISTORY, object_type, shape, partial(_history_rows, object_type.table))


def _history_rows(table_name: str, pages: Sequence[Page]) -> pa.Table:
    latest = {id_: history for page in pages for id_, history in page.history.items()}
    versions = [
        (id_, name, each)
        for id_, history in latest.items()
        for name, changes in history.items()
        for each in reversed(changes)
    ]
    stamps = pa.array([version.timestamp for _, _, version in versions], pa.string())
    times, _ = parse_column(stamps, Type.TIMESTAMP)
    # Several versions can share a millisecond, so each is numbered within it.
    seen: Counter[tuple[object, ...]] = Counter()
    rows = []
    for (id_, name, version), at in zip(versions, times.to_pylist(), strict=True):
        if at is not None:
            seen[id_, name, at] += 1
            sequence = seen[id_, name, at]
            rows.append((table_name, id_, name, version.value or None, at, version.source_type, sequence))
    return PROPERTY_HISTORY.rows(rows)


def engagement_sources(object_type: ObjectType) -> dict[Column, list[str]]:
    """The properties that each column of `engagements` comes from."""
    sources = (names.split() for names in ("hs_timestamp", "hubspot_owner_id", *_WORDS[object_type.table]))
    return dict(zip(ENGAGEMENTS.columns[2:], sources, strict=True))


def _engagements(object_type: ObjectType, definitions: Sequence[Property]) -> Feed:
    sources = engagement_sources(object_type)
    wanted = {name for names in sources.values() for name in names}
    shape = Shape(columns_for(each for each in definitions if each.name in wanted))

    def rows(pages: Sequence[Page]) -> pa.Table:
        typed = shape.typed(pages)
        arrays = [pa.repeat(object_type.singular, typed.num_rows), typed[ID.name]]
        for column, names in sources.items():
            present = [
                typed[name] for name in names if name in shape.names and typed[name].type == column.type.arrow
            ]
            arrays.append(pc.coalesce(*present, pa.nulls(typed.num_rows, column.type.arrow)))
        return pa.table(arrays, schema=ENGAGEMENTS.arrow)

    return Feed(ENGAGEMENTS, object_type, shape, rows)
