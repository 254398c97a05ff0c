"""The records of events, for an export."""

import asyncio
import contextlib
from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from crmferry.catalog.names import Events
from crmferry.catalog.schema import CREATED_AT, UPDATED_AT, Column, Table
from crmferry.catalog.tables import ENGAGEMENTS
from crmferry.catalog.values import parse_column
from crmferry.exporting.plan import Plan
from crmferry.exporting.readers.reading import Reading
from crmferry.hubspot.metadata import Property
from crmferry.hubspot.types import ObjectType
from crmferry.options.parsing import split_list
from crmferry.reading.batches import Page
from crmferry.reading.children import FAMILIES, SUBMISSIONS, Family
from crmferry.reading.feeds import Feed, feeds_of, is_named, label_of
from crmferry.reading.redacting import redacted, sensitive_fields


def _may_pass(plan: Plan, column: Column, value: str) -> bool:
    """Whether rows with this value are worth reading."""
    equal = (each.values for each in plan.conditions if (each.column, each.operator) == (column, "="))
    return all(value.lower() in map(str.lower, values) for values in equal)


async def read_events(reading: Reading, entry: Events) -> None:
    if entry.table in FAMILIES:
        await _children(reading, FAMILIES[entry.table])
        return

    async def consume(feed: Feed, pages: list[Page]) -> None:
        await reading.deliver(await asyncio.to_thread(_rows, feed, pages))

    for feed in await _feeds(reading, entry.table):
        if not feed.idle and _may_pass(reading.plan, feed.owner, feed.label):
            await reading.read(reading.scan(feed.type, feed.shape), partial(consume, feed))


def _rows(feed: Feed, pages: list[Page]) -> pa.Table:
    """An engagement is one record, so it can be filtered and sorted by that record's dates."""
    rows = feed.rows(pages)
    if feed.table == ENGAGEMENTS:
        for column, times in (
            (CREATED_AT, [each for page in pages for each in page.created]),
            (UPDATED_AT, [each for page in pages for each in page.updated]),
        ):
            rows = rows.append_column(column.name, parse_column(pa.array(times, pa.string()), column.type)[0])
    return rows


async def _feeds(reading: Reading, table: Table) -> list[Feed]:
    catalog, plan = reading.catalog, reading.plan
    history = split_list(plan.options.history)

    async def allowed(object_type: ObjectType) -> Sequence[Property]:
        sensitive = (await catalog.readable_sensitive(object_type))[0] if plan.options.sensitive else []
        return await catalog.properties(object_type) + sensitive

    feeds, unreadable = await feeds_of(catalog, table, history, allowed)
    if unreadable and not feeds and (refusal := (await catalog.access(unreadable[0])).refusal):
        raise refusal
    for each in unreadable:
        refusal = (await catalog.access(each)).refusal
        assert refusal is not None
        if _may_pass(plan, table.columns[0], label_of(table, each)):
            by_wildcard = bool(history) and not is_named(each, history)
            (plan.warn if by_wildcard and refusal.withheld else reading.fall_short)(
                f"{each.table} is left out. {refusal}"
            )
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
    withheld = (
        await sensitive_fields(catalog, lambda _: not plan.options.sensitive)
        if family is SUBMISSIONS
        else set()
    )

    async def read(parent: str) -> None:
        async with contextlib.aclosing(family.read(catalog, parent, None)) as stretches:
            async for stretch in stretches:
                async with turn:
                    await reading.deliver(redacted(stretch.rows, withheld))
                if earliest and stretch.lo and stretch.lo <= earliest:
                    return

    completeness, at_once = reading.completeness, 1 if plan.options.limit else catalog.client.connections
    parents = [each for each in await family.parents(catalog, completeness) if _may_pass(plan, column, each)]
    never_served, unread = await family.for_each(catalog, parents, read, completeness, at_once)
    for parent in never_served:
        plan.warn(family.skipping(parent))
    for reason in (*completeness.reasons, *unread.values()):
        reading.fall_short(reason)
