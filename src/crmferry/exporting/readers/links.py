"""The links of an object's records."""

from collections.abc import Sequence
from itertools import compress

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.names import Links
from crmferry.exporting.plan import Plan
from crmferry.exporting.readers.reading import Reading
from crmferry.hubspot import associations
from crmferry.hubspot.types import ObjectType
from crmferry.reading.batches import Page, Shape
from crmferry.reading.links import confirm_empty, linked_types, read_links


async def read_link_rows(reading: Reading, entry: Links) -> None:
    catalog = reading.catalog
    if refusal := (await catalog.access(entry.type)).refusal:
        raise refusal
    targets = await _targets(catalog, reading.plan, entry.type)
    unread: set[str] = set()

    async def consume(pages: list[Page]) -> None:
        batches = tasks.chunks([id_ for page in pages for id_ in page.ids], associations.BATCH)
        calls = ((target, batch) for batch in batches for target in targets)
        links = await read_links(catalog.client, entry.type, calls)
        for target in links.unread.keys() - unread:
            unread.add(target)
            reading.fall_short(f"The links to {target} were not all read. {links.unread[target].reason}")
        reading.advance(pages)
        rows = entry.table.rows(set(links.rows))
        await reading.deliver(rows.sort_by([(name, "ascending") for name in entry.table.key]))

    await reading.read(reading.scan(entry.type, Shape()), consume)


async def _targets(catalog: Catalog, plan: Plan, source: ObjectType) -> Sequence[ObjectType]:
    """The types whose links are worth reading."""
    for condition in plan.conditions:
        if (condition.column.name, condition.operator) == ("to_table", "="):
            tables = {value.lower() for value in condition.values}
            named = [each for each in await catalog.types() if each.table in tables]
            linkable = await tasks.gather(catalog.can_link(source, each) for each in named)
            return list(compress(named, linkable))
    await confirm_empty(catalog)
    return await linked_types(catalog, source)
