"""The records of events, for an export."""

import asyncio
import contextlib
from collections.abc import Sequence
from functools import partial

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.names import Events
from crmferry.catalog.schema import Column, Table
from crmferry.errors import RefusedError
from crmferry.exporting.plan import Plan
from crmferry.exporting.readers.reading import Reading
from crmferry.hubspot.metadata import Property
from crmferry.hubspot.types import ObjectType
from crmferry.reading.batches import Page
from crmferry.reading.children import FAMILIES, SUBMISSIONS, Family
from crmferry.reading.feeds import Feed, feeds_of
from crmferry.reading.ordered import read_in_order
from crmferry.spelling import split_list


def _may_pass(plan: Plan, column: Column, value: str) -> bool:
    """Whether rows with this value are worth reading."""
    equal = (each.values for each in plan.conditions if (each.column, each.operator) == (column, "="))
    return all(value.lower() in map(str.lower, values) for values in equal)


async def read_events(reading: Reading, entry: Events) -> None:
    catalog, plan = reading.catalog, reading.plan
    if entry.table in FAMILIES:
        await _children(reading, FAMILIES[entry.table])
        return

    async def consume(feed: Feed, pages: list[Page]) -> None:
        await reading.deliver(await asyncio.to_thread(feed.rows, pages))

    for feed in await _feeds(catalog, plan, entry.table):
        if not feed.idle and _may_pass(plan, feed.owner, feed.label):
            await read_in_order(reading.scan(feed.type, feed.shape), catalog.client, partial(consume, feed))


async def _feeds(catalog: Catalog, plan: Plan, table: Table) -> list[Feed]:
    async def allowed(object_type: ObjectType) -> Sequence[Property]:
        sensitive = (await catalog.readable_sensitive(object_type))[0] if plan.options.sensitive else []
        return await catalog.properties(object_type) + sensitive

    feeds, unreadable = await feeds_of(catalog, table, split_list(plan.options.history), allowed)
    if unreadable and not feeds and (refusal := (await catalog.access(unreadable[0])).refusal):
        raise refusal
    for each in unreadable:
        plan.warn(f"{each.table} is left out, since it needs {' and '.join(each.scopes)}.")
    return feeds


async def _children(reading: Reading, family: Family) -> None:
    """Parents are read side by side, so their rows come interleaved."""
    catalog, plan = reading.catalog, reading.plan
    column, turn = family.table.columns[0], asyncio.Lock()
    since = [
        each.values[0]
        for each in plan.conditions
        if each.column == family.order and each.operator in (">", ">=")
    ]
    earliest = max(since) if since and family is SUBMISSIONS else None

    async def read(parent: str) -> None:
        try:
            async with contextlib.aclosing(family.read(catalog.client, parent, None)) as stretches:
                async for stretch in stretches:
                    async with turn:
                        await reading.deliver(stretch.rows)
                    if earliest and stretch.lo and stretch.lo <= earliest:
                        return
        except RefusedError as error:
            plan.warn(f"The rows of {column.name} {parent} are left out. {error}")

    parents = [each for each in await family.parents(catalog) if _may_pass(plan, column, each)]
    await tasks.for_each(parents, read, 1 if plan.options.limit else catalog.client.connections)
