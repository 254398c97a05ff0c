"""Adds links to existing records. HubSpot's create replaces a pair's labels, so this reads, merges and writes."""

from collections import defaultdict
from collections.abc import Sequence

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.hubspot import associations
from crmferry.hubspot.associations import WRITE_BATCH, LinkType, Pair
from crmferry.pushing.plan import Link
from crmferry.pushing.records.existing_links import lacking, read_existing, types_between
from crmferry.pushing.records.lookup import Lookup


async def add_links(
    catalog: Catalog, lookup: Lookup, run: str, links: Sequence[tuple[int, Link]]
) -> dict[int, str]:
    """Returns why, for each record that has not got all of its links."""
    source = lookup.type
    existing = await read_existing(catalog, source, ((id_, link.table) for id_, link in links))
    failed: dict[int, str] = {}
    merged: defaultdict[str, dict[Pair, list[LinkType]]] = defaultdict(dict)
    added = []
    for id_, link in links:
        there = existing.get((id_, link.table))
        if there is None:
            failed[id_] = f"HubSpot did not say which links to {link.table} it has, so none was added."
            continue
        lacks = lacking(link, there)
        if lacks:
            merged[link.table][id_, link.id] = [*types_between(link, there), *lacks.types]
            added.append((id_, lacks))
    lookup.journal.intend_links(run, added)
    for table, pairs in merged.items():
        target = await catalog.type_of(table)
        for part in tasks.batched(pairs, WRITE_BATCH):
            refused = await associations.create(
                catalog.client, source, target, {pair: pairs[pair] for pair in part}
            )
            failed |= {
                id_: f"The link to {table} {end} was not made: {why}" for (id_, end), why in refused.items()
            }
    return failed
