"""Finds out what became of creates whose answer was lost. HubSpot has no idempotency key, so none is resent blindly."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import timedelta

from msgspec.structs import replace

from crmferry.catalog.account import Catalog
from crmferry.catalog.values import to_milliseconds
from crmferry.hubspot.records import Filter, Query, Record
from crmferry.hubspot.types import ObjectType
from crmferry.pushing.journal import Entry, Journal
from crmferry.pushing.plan import Write
from crmferry.pushing.records.columns import Columns
from crmferry.pushing.records.existing_links import read_comparable, read_existing
from crmferry.pushing.records.lookup import Lookup, created_at, search_ids
from crmferry.pushing.records.matching import pair_alike

UNCONFIRMED = (
    "HubSpot's answer was lost, and it cannot yet tell whether this was created. "
    "Run the same command again in 15 minutes."
)
_CLOCK_ERROR = timedelta(seconds=2)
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


async def settle(catalog: Catalog, lookup: Lookup, columns: Columns, entries: Sequence[Entry]) -> Fates:
    fates, now = Fates(), catalog.client.now()
    if not entries:
        return fates
    owned = lookup.journal.created_ids(lookup.type.table)
    found = await _by_key(lookup, columns, [entry for entry in entries if entry.write.key], owned)
    keyless = [entry for entry in entries if not entry.write.key]
    witnessed: set[str] = set()
    if keyless:
        candidates = await _lately_made(catalog, lookup.type, keyless)
        linked, witnessed = await _ask_link_targets(catalog, lookup, keyless)
        found |= await _by_content(
            catalog, lookup, columns, keyless, candidates=candidates | linked, owned=owned
        )
    for entry in entries:
        write, age = entry.write, now - entry.at
        record = found.get(write.unit)
        longest_unseen = IN_FLIGHT if write.unit in witnessed else _SEARCH_HAS_CAUGHT_UP
        if record:
            # The values stay ours, so that undo sees an edit that was made meanwhile.
            fates.made.append(entry._replace(write=replace(write, id=record.id)))
            fates.created.update(dict.fromkeys(write.identities, record.id))
        elif write.key or age >= longest_unseen:
            fates.absent.append(entry)  # a unique key cannot be doubled, even by a call that lands late
        else:
            fates.unknown.update(write.identities)
    return fates


async def settle_earlier(catalog: Catalog, lookup: Lookup, columns: Columns, *, dry_run: bool) -> Fates:
    """What became of the creates that earlier runs left in doubt."""
    entries = lookup.journal.doubtful_creates(lookup.type.table)
    if entries:
        landed = max(entry.at for entry in entries) + IN_FLIGHT
        await asyncio.sleep((landed - catalog.client.now()).total_seconds())
    fates = await settle(catalog, lookup, columns, entries)
    if not dry_run:
        fates.record(lookup.journal)
    return fates


def _could_have_made(entry: Entry, record: Record, created: str) -> bool:
    return (
        created in entry.write.values
        or entry.at - _CLOCK_ERROR <= created_at(record) <= entry.at + _SEARCH_HAS_CAUGHT_UP
    )


async def _by_key(
    lookup: Lookup, columns: Columns, entries: Sequence[Entry], owned: set[int]
) -> dict[str, Record]:
    by_name: defaultdict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        assert entry.write.key is not None
        name, value = entry.write.key
        by_name[name][value] = entry
    found = {}
    for name, keyed in by_name.items():
        if name not in columns:
            continue
        holders = await lookup.find(columns[name], keyed)
        for value, (record, *_) in holders.items():
            if record.id not in owned and _could_have_made(keyed[value], record, lookup.type.created):
                found[keyed[value].write.unit] = record
    return found


async def _lately_made(catalog: Catalog, object_type: ObjectType, entries: Sequence[Entry]) -> set[int]:
    """The records that search shows to have appeared since the first of these intents."""
    since = to_milliseconds(min(entry.at for entry in entries) - _CLOCK_ERROR)
    backdated = any(object_type.created in entry.write.values for entry in entries)
    query = Query().where(Filter(object_type.modified if backdated else object_type.created, "GTE", since))
    return set(await search_ids(catalog, object_type, query))


async def _ask_link_targets(
    catalog: Catalog, lookup: Lookup, entries: Sequence[Entry]
) -> tuple[set[int], set[str]]:
    """Links do not lag as search does, so a create's first target knows at once whether it was made.

    Returns the records that the targets are linked to, and the units whose target has shown all of those.
    """
    ours = lookup.type.table
    by_table: defaultdict[str, list[Write]] = defaultdict(list)
    for entry in entries:
        if entry.write.links:
            by_table[entry.write.links[0].table].append(entry.write)
    linked: set[int] = set()
    witnessed: set[str] = set()
    for table, writes in by_table.items():
        target_type = await catalog.type_of(table)
        ids = [write.links[0].id for write in writes]
        incoming = await read_existing(catalog, target_type, ((id_, ours) for id_ in ids))
        linked.update(end.id for ends in incoming.values() for end in ends)
        found = await Lookup(catalog, target_type, lookup.journal).by_id(ids)
        unmerged = {id_ for id_, record in found.items() if record.id == id_}
        witnesses = {id_ for id_ in unmerged if (id_, ours) in incoming}
        witnessed.update(write.unit for write in writes if write.links[0].id in witnesses)
    return linked, witnessed


async def _by_content(
    catalog: Catalog,
    lookup: Lookup,
    columns: Columns,
    entries: Sequence[Entry],
    *,
    candidates: set[int],
    owned: set[int],
) -> dict[str, Record]:
    writes = [entry.write for entry in entries]
    names = sorted({name for write in writes for name in write.values})
    # A candidate may have been merged into a record that is another row's.
    records = [each for each in await lookup.distinct(candidates - owned, names) if each.id not in owned]
    links = await read_comparable(catalog, lookup.type, records, writes)
    by_unit = {entry.write.unit: entry for entry in entries}

    def could_be(write: Write, record: Record) -> bool:
        return _could_have_made(by_unit[write.unit], record, lookup.type.created)

    return pair_alike(writes, records, columns, links, could_be)
