"""Reads the rows that a plan asks for, filtered, in order and no further than its limit."""

import asyncio
import contextlib
from dataclasses import replace

import pyarrow as pa

from crmferry import runtime
from crmferry.catalog.account import Catalog
from crmferry.catalog.names import Events, Links, Lookup, Objects
from crmferry.catalog.schema import ID, Type
from crmferry.errors import RefusedError, UnavailableError
from crmferry.exporting.conditions import Condition
from crmferry.exporting.matching import passing
from crmferry.exporting.plan import Plan, Sort
from crmferry.exporting.pushdown import property_of, query_for
from crmferry.exporting.readers.events import read_events
from crmferry.exporting.readers.links import read_link_rows
from crmferry.exporting.readers.reading import Deliver, Reading
from crmferry.exporting.readers.records import read_records
from crmferry.exporting.sorting import Sorter
from crmferry.hubspot import records
from crmferry.hubspot.records import SEARCH_DEPTH, Filter, Query
from crmferry.reading.batches import Shape
from crmferry.reading.lookups import read_lookup, shortfalls
from crmferry.summaries.completeness import Completeness


class _EnoughError(Exception):
    """The limit is reached."""


async def read_rows(catalog: Catalog, plan: Plan, deliver: Deliver) -> Completeness:
    left, completeness = plan.options.limit, Completeness()

    async def limited(rows: pa.Table) -> None:
        nonlocal left
        if rows.num_rows:
            await deliver(rows[:left])
        if left is not None:
            left -= rows.num_rows
            if left <= 0:
                raise _EnoughError

    if left == 0:
        return completeness
    reading = Reading(catalog, plan, left, limited, completeness)
    with contextlib.suppress(_EnoughError):
        if plan.sort is None or (plan.sort == Sort(ID, descending=False) and isinstance(plan.entry, Objects)):
            await _read_passing(reading)
        else:
            await _sorted(reading, plan.sort)
    return completeness


async def _sorted(reading: Reading, sort: Sort) -> None:
    """Sort here, since search's own order has ties, a depth and a lag. Search only says where the top ends."""
    catalog, plan = reading.catalog, reading.plan
    limit, attempts = plan.options.limit, [plan]
    edge = await _edge_of_top(catalog, plan, sort, limit) if limit else None
    if edge:
        attempts.insert(0, replace(plan, conditions=[edge, *plan.conditions]))
    for attempt in attempts:
        with Sorter(sort, limit, plan.labels.get(sort.column.name)) as sorter:
            await _read_passing(replace(reading, plan=attempt, limit=None, deliver=sorter.add))
            if attempt is plan or sorter.rows >= (limit or 0):
                await sorter.drain(reading.deliver)
                return


async def _edge_of_top(catalog: Catalog, plan: Plan, sort: Sort, limit: int) -> Condition | None:
    """A condition that the first `limit` rows meet, and few others, if search can find one."""
    column = sort.column
    if not isinstance(plan.entry, Objects):
        return None
    object_type = plan.entry.type
    name = property_of(column, object_type)
    if not name or column.type in (Type.TEXT, Type.BOOLEAN) or limit > SEARCH_DEPTH:
        return None
    query = query_for(object_type, plan.conditions, plan.search) or Query()
    query = query.where(Filter(name, "HAS_PROPERTY"))
    shape = Shape([column] if column.source else [])
    # A few more than asked for, in case some have just been edited or deleted.
    rank = min(limit + limit // 100 + 2, SEARCH_DEPTH)
    with contextlib.suppress(RefusedError, UnavailableError):
        found = await records.search(
            catalog.client,
            object_type,
            query,
            shape.names,
            limit=1,
            offset=rank - 1,
            sort=name,
            descending=sort.descending,
        )
        values = shape.typed([shape.page(found.results)])[column.name].drop_null().to_pylist()
        if values:
            return Condition(column, ">=" if sort.descending else "<=", (values[0],))
    return None


async def _read_passing(reading: Reading) -> None:
    """The rows that pass the filters, in the order that they are read."""
    catalog, plan, deliver = reading.catalog, reading.plan, reading.deliver

    async def filtered(rows: pa.Table) -> None:
        await deliver(await asyncio.to_thread(passing, rows, plan.conditions, plan.search))

    reading, entry = replace(reading, deliver=filtered), plan.entry
    try:
        match entry:
            case Objects():
                await read_records(reading, entry.type)
            case Links():
                await read_link_rows(reading, entry)
            case Events():
                await read_events(reading, entry)
            case Lookup():
                for reason in await shortfalls(catalog, entry.table, plan.options.sensitive):
                    reading.fall_short(reason)
                await filtered(await read_lookup(catalog, entry.table, sensitive=plan.options.sensitive))
    finally:
        runtime.current().progress.finish(entry.name)
