"""Reads the rows that a plan asks for, filtered, in order and no further than its limit."""

import asyncio
import contextlib
from dataclasses import replace

import pyarrow as pa

from crmferry import runtime
from crmferry.catalog.account import Catalog
from crmferry.catalog.labels import Choices
from crmferry.exporting.plan import ExportPlan
from crmferry.exporting.sorting import Sorter
from crmferry.reading.filters import Sort, passing
from crmferry.summaries.completeness import Completeness
from crmferry.tables.definition import Definition
from crmferry.tables.request import Deliver, ReadRequest


class _EnoughError(Exception):
    """The limit is reached."""


async def read_rows(catalog: Catalog, plan: ExportPlan, deliver: Deliver) -> Completeness:
    table, sort, left = plan.table, plan.sort, plan.options.limit

    async def limited(rows: pa.Table) -> None:
        nonlocal left
        if rows.num_rows:
            await deliver(rows[:left])
        if left is not None:
            left -= rows.num_rows
            if left <= 0:
                raise _EnoughError

    if left == 0:
        return Completeness()
    request = ReadRequest(
        catalog,
        table.name,
        plan.options,
        plan.fetched,
        plan.conditions,
        plan.search,
        sort,
        left,
        limited,
        plan.warn,
    )
    with contextlib.suppress(_EnoughError):
        if sort is None or table.delivers_sorted(sort):
            await _read_passing(table, request)
        else:
            await _read_sorted(table, request, sort, plan.labels.get(sort.column.name))
    return request.completeness


async def _read_sorted(table: Definition, request: ReadRequest, sort: Sort, labels: Choices | None) -> None:
    """Sort here, since search's own order has ties, a depth and a lag. Search only says where the top ends."""
    limit, attempts = request.limit, [request]
    if limit and (cutoff := await table.cutoff(request, sort, limit)):
        attempts.insert(0, replace(request, conditions=[cutoff, *request.conditions]))
    for attempt in attempts:
        with Sorter(sort, limit, labels) as sorter:
            await _read_passing(table, replace(attempt, limit=None, deliver=sorter.add))
            if attempt is request or sorter.rows >= (limit or 0):
                await sorter.drain(request.deliver)
                return


async def _read_passing(table: Definition, request: ReadRequest) -> None:
    """The rows that pass the filters, in the order that they are read."""

    async def filtered(rows: pa.Table) -> None:
        await request.deliver(await asyncio.to_thread(passing, rows, request.conditions, request.search))

    try:
        await table.read(replace(request, deliver=filtered))
    finally:
        runtime.current().progress.finish(table.name)
