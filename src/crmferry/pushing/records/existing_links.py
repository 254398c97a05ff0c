"""Reads the links that records have, and tells what a wanted link would add to them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.hubspot import associations
from crmferry.hubspot.associations import LinkType, Target
from crmferry.hubspot.records import Record
from crmferry.hubspot.types import ObjectType
from crmferry.pushing.fields import RowError
from crmferry.pushing.plan import Link, Write

Existing = Mapping[tuple[int, str], Sequence[Target]]
"""By record id and target table."""


async def read_existing(catalog: Catalog, source: ObjectType, wanted: Iterable[tuple[int, str]]) -> Existing:
    """The links of these records to these tables. A pair that HubSpot gave no answer for is left out."""
    by_table = defaultdict(set)
    for id_, table in wanted:
        by_table[table].add(id_)
    existing = {}

    async def read(table: str, ids: Sequence[int]) -> None:
        found = await associations.read(catalog.client, source, await catalog.type_of(table), ids)
        existing.update({(id_, table): targets for id_, targets in found.items()})

    await tasks.gather(
        read(table, part)
        for table, ids in by_table.items()
        for part in tasks.chunks(sorted(ids), associations.BATCH)
    )
    return existing


async def read_comparable(
    catalog: Catalog, source: ObjectType, records: Iterable[Record], writes: Iterable[Write]
) -> Existing:
    """The links of these records to every table that the writes link to."""
    tables = {link.table for write in writes for link in write.links}
    return await read_existing(
        catalog, source, ((record.id, table) for record in records for table in tables)
    )


def types_between(link: Link, existing: Sequence[Target]) -> list[LinkType]:
    """The types that the link's two ends are already linked by."""
    return [kind for target in existing if target.id == link.id for kind in target.types]


def lacking(link: Link, existing: Sequence[Target]) -> Link | None:
    """What of a link is not there yet."""
    has = {kind.key for kind in types_between(link, existing)}
    types = tuple(kind for kind in link.types if kind.key not in has and (kind.label or not has))
    return Link(link.table, link.id, types) if types else None


def still_needed(id_: int, links: Iterable[Link], existing: Existing) -> list[Link]:
    needed = []
    for link in links:
        there = existing.get((id_, link.table), ())
        lacks = lacking(link, there)
        if lacks is None:
            continue
        primary = next((each.id for each in there if any(kind.primary for kind in each.types)), None)
        if primary and any(kind.primary for kind in lacks.types):
            raise RowError(f"Its primary link to {link.table} is {primary}, and a push never replaces that.")
        needed.append(lacks)
    return needed
