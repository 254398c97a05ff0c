"""Finds out what became of creates whose answer was lost. HubSpot has no idempotency key, so none is resent blindly."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from msgspec.structs import replace

from crmferry.catalog.account import Catalog
from crmferry.catalog.schema import Column, Type
from crmferry.catalog.values import EPOCH, parse, to_milliseconds
from crmferry.hubspot.records import Filter, Query, Record
from crmferry.pushing.journal import Entry, Journal
from crmferry.pushing.plan import Write
from crmferry.pushing.records.lookup import Lookup, search_ids
from crmferry.pushing.records.matching import pair_up
from crmferry.pushing.records.targets import read_existing

UNCONFIRMED = (
    "HubSpot's answer was lost, and it cannot yet tell whether this was created. "
    "Run the same command again in 15 minutes."
)
CLOCK_ERROR = timedelta(seconds=2)
IN_FLIGHT = timedelta(seconds=5)
"""How long after its intent a call that we no longer wait for is taken to have landed, if it ever will."""
_SEARCH_HAS_CAUGHT_UP = timedelta(minutes=15)


@dataclass
class Fates:
    created: dict[str, int] = field(default_factory=dict)
    """The record's id, by identity."""
    unknown: set[str] = field(default_factory=set)
    made: list[Entry] = field(default_factory=list)
    absent: list[Entry] = field(default_factory=list)

    def record(self, journal: Journal) -> None:
        for entry in self.made:
            journal.confirm(entry.run, [entry.write], entry.at)
        for entry in self.absent:
            journal.withdraw(entry.run, [entry.write])


def as_stored(write: Write, record: Record) -> Write:
    """The write with the record's id, and its values as HubSpot has spelled them."""
    values = {name: record.properties.get(name, sent) or "" for name, sent in write.values.items()}
    return replace(write, id=record.id, values=values)


def created_at(record: Record) -> datetime:
    created: datetime = parse(record.created_at, Type.TIMESTAMP) or EPOCH
    return created


async def settle(
    catalog: Catalog,
    journal: Journal,
    lookup: Lookup,
    columns: Mapping[str, Column],
    entries: Sequence[Entry],
) -> Fates:
    fates, now = Fates(), catalog.client.now()
    if not entries:
        return fates
    owned = journal.created_ids(lookup.type.table)
    found = await _by_key(lookup, columns, [entry for entry in entries if entry.write.key], owned)
    keyless = [entry for entry in entries if not entry.write.key]
    matched, witnessed = (
        await _by_content(catalog, lookup, columns, keyless, owned) if keyless else ({}, set())
    )
    found |= matched
    for entry in entries:
        write, age = entry.write, now - entry.at
        if record := found.get(write.unit):
            # The values stay ours, so that undo sees an edit that was made meanwhile.
            fates.made.append(entry._replace(write=replace(write, id=record.id)))
            fates.created.update(dict.fromkeys(write.identities, record.id))
        elif write.key or age >= (IN_FLIGHT if write.unit in witnessed else _SEARCH_HAS_CAUGHT_UP):
            fates.absent.append(entry)  # a unique key cannot be doubled, even by a call that lands late
        else:
            fates.unknown.update(write.identities)
    return fates


async def settle_earlier(
    catalog: Catalog, lookup: Lookup, columns: dict[str, Column], *, dry_run: bool
) -> Fates:
    """What became of the creates that earlier runs left in doubt."""
    entries = lookup.journal.doubtful_creates(lookup.type.table)
    if entries:
        await asyncio.sleep(
            (max(entry.at for entry in entries) + IN_FLIGHT - catalog.client.now()).total_seconds()
        )
    fates = await settle(catalog, lookup.journal, lookup, columns, entries)
    if not dry_run:
        fates.record(lookup.journal)
    return fates


def _could_have_made(entry: Entry, record: Record, created: str) -> bool:
    return (
        created in entry.write.values
        or entry.at - CLOCK_ERROR <= created_at(record) <= entry.at + _SEARCH_HAS_CAUGHT_UP
    )


async def _by_key(
    lookup: Lookup, columns: Mapping[str, Column], entries: Sequence[Entry], owned: set[int]
) -> dict[str, Record]:
    by_name: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        assert entry.write.key is not None
        name, value = entry.write.key
        by_name[name][value] = entry
    found = {}
    for name, keyed in by_name.items():
        for value, (record, *_) in (
            await lookup.find(columns[name], keyed) if name in columns else {}
        ).items():
            if record.id not in owned and _could_have_made(keyed[value], record, lookup.type.created):
                found[keyed[value].write.unit] = record
    return found


async def _by_content(
    catalog: Catalog, lookup: Lookup, columns: Mapping[str, Column], entries: Sequence[Entry], owned: set[int]
) -> tuple[dict[str, Record], set[str]]:
    """The records that match, and the units whose link target has shown all that it is linked to."""
    object_type, writes = lookup.type, [entry.write for entry in entries]
    since = to_milliseconds(min(entry.at for entry in entries) - CLOCK_ERROR)
    backdated = any(object_type.created in write.values for write in writes)
    query = Query().where(Filter(object_type.modified if backdated else object_type.created, "GTE", since))
    candidates = set(await search_ids(catalog, object_type, query))

    # Links do not lag as search does.
    witnessed = set()
    by_table: defaultdict[str, list[Write]] = defaultdict(list)
    for write in (write for write in writes if write.links):
        by_table[write.links[0].table].append(write)
    for table, linking in by_table.items():
        ends = [(write.links[0].id, object_type.table) for write in linking]
        incoming = await read_existing(catalog, await catalog.type_of(table), ends)
        candidates.update(target.id for targets in incoming.values() for target in targets)
        alive = await Lookup(catalog, await catalog.type_of(table), lookup.journal).by_id(
            id_ for id_, _ in ends
        )
        witnessed |= {
            write.unit
            for write, end in zip(linking, ends, strict=True)
            if end in incoming and end[0] in alive and alive[end[0]].id == end[0]
        }

    names = sorted({name for write in writes for name in write.values})
    records = list(
        {
            each.id: each
            for each in (await lookup.by_id(candidates - owned, names)).values()
            if each.id not in owned
        }.values()
    )
    tables = {link.table for write in writes for link in write.links}
    links = await read_existing(
        catalog, object_type, ((record.id, table) for record in records for table in tables)
    )
    by_unit = {entry.write.unit: entry for entry in entries}
    paired = pair_up(
        writes,
        records,
        columns,
        links,
        lambda write, record: _could_have_made(by_unit[write.unit], record, object_type.created),
    )
    return paired, witnessed
