"""A property's earlier values, which tell whose edit a value is, and whether a write of ours was made."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from crmferry.catalog.schema import Type
from crmferry.catalog.values import parse
from crmferry.hubspot.records import Record
from crmferry.pushing.plan import Write
from crmferry.pushing.records.lookup import updated_at
from crmferry.pushing.records.table import ObjectTable
from crmferry.pushing.sameness import alike

FEWEST_KEPT = 20
"""A history of this many versions may have lost its oldest."""
AT_CREATION = timedelta(seconds=1)
"""How far from a record's creation the versions that came with it may be dated."""
CLOCK_ERROR = timedelta(seconds=2)


class Past(NamedTuple):
    at: datetime
    value: str | None
    by_api: bool
    """Also where HubSpot does not say who wrote it."""


def past_of(record: Record, name: str) -> list[Past]:
    """The values that a property has had, oldest first."""
    versions = reversed((record.history or {}).get(name) or ())
    dated = (
        Past(parse(each.timestamp, Type.TIMESTAMP), each.value, each.by_api or not each.source_type)
        for each in versions
    )
    return sorted(dated, key=lambda each: each.at)


async def landed(table: ObjectTable, updates: Collection[tuple[Write, datetime]]) -> list[Write]:
    """Those of the updates that were made, whatever has happened since. Each comes with a time before it was sent."""
    names = sorted({name for write, _ in updates for name in write.values})
    found = await table.lookup.by_id((write.id for write, _ in updates if write.id), names, history=names)
    made = []
    for write, since in updates:
        record = found.get(write.id or 0)
        if record is None:
            continue
        changed = [name for name, value in write.values.items() if (write.old or {}).get(name) != value]
        traces = [_trace(table, record, name, write.values[name], since) for name in changed]
        if traces and (ours := list(filter(None, traces))) == traces:
            stored = {name: past.value or "" for name, past in zip(changed, ours, strict=True)}
            made.append(
                replace(write, values=write.values | stored, updated_at=max(each.at for each in ours))
            )
    return made


def _trace(table: ObjectTable, record: Record, name: str, sent: str, since: datetime) -> Past | None:
    column = table.columns[name]
    pasts: Sequence[Past] = past_of(record, name) or [
        Past(updated_at(record), record.properties.get(name), True)
    ]
    fitting = (each for each in pasts if alike(each.value, column) == alike(sent, column))
    return next((each for each in fitting if each.by_api and each.at > since), None)
