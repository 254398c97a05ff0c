"""Reads the rows that a plan asks for, filtered, in order and no further than its limit."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import compress

import pyarrow as pa

from crmferry import runtime, tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.names import Events, Links, Objects
from crmferry.catalog.schema import ID, Type
from crmferry.errors import RefusedError
from crmferry.exporting.conditions import Condition
from crmferry.exporting.events import read_events
from crmferry.exporting.matching import passing
from crmferry.exporting.plan import Plan, Sort
from crmferry.exporting.pushdown import property_of, query_for
from crmferry.exporting.sorting import Sorter
from crmferry.hubspot import associations, records
from crmferry.hubspot.records import PAGE, SEARCH_DEPTH, SEARCH_PAGE, Filter, Query
from crmferry.hubspot.types import ObjectType
from crmferry.reading.batches import Page, Shape
from crmferry.reading.links import linked_types, read_links
from crmferry.reading.lookups import read_lookup
from crmferry.reading.ordered import read_in_order
from crmferry.reading.scan import Scan, within
from crmferry.spans import END, Span

Deliver = Callable[[pa.Table], Awaitable[None]]
_READ_SERIALLY = 10 * PAGE


class _EnoughError(Exception):
    """The limit is reached."""


async def read_rows(catalog: Catalog, plan: Plan, deliver: Deliver) -> None:
    left = plan.options.limit

    async def limited(rows: pa.Table) -> None:
        nonlocal left
        if rows.num_rows:
            await deliver(rows[:left])
        if left is not None and (left := left - rows.num_rows) <= 0:
            raise _EnoughError

    if left == 0:
        return
    with contextlib.suppress(_EnoughError):
        if plan.sort is None or (plan.sort == Sort(ID, descending=False) and isinstance(plan.entry, Objects)):
            await _Source(catalog, plan, plan.options.limit).read(limited)
        else:
            await _sorted(catalog, plan, plan.sort, limited)


async def _sorted(catalog: Catalog, plan: Plan, sort: Sort, deliver: Deliver) -> None:
    """Sort here, since search's own order has ties, a depth and a lag. Search only says where the top ends."""
    limit, attempts = plan.options.limit, [plan]
    if limit and (edge := await _edge_of_top(catalog, plan, sort, limit)):
        attempts.insert(0, replace(plan, conditions=[edge, *plan.conditions]))
    for attempt in attempts:
        with Sorter(sort, limit, plan.labels.get(sort.column.name)) as sorter:
            await _Source(catalog, attempt, None).read(sorter.add)
            if attempt is plan or sorter.rows >= (limit or 0):
                await sorter.drain(deliver)
                return


async def _edge_of_top(catalog: Catalog, plan: Plan, sort: Sort, limit: int) -> Condition | None:
    column = sort.column
    if (
        not isinstance(plan.entry, Objects)
        or column.type in (Type.TEXT, Type.BOOLEAN)
        or limit > SEARCH_DEPTH
    ):
        return None
    object_type = plan.entry.type
    if not (name := property_of(column, object_type)):
        return None
    query = (query_for(object_type, plan.conditions, plan.search) or Query()).where(
        Filter(name, "HAS_PROPERTY")
    )
    shape = Shape([column] if column.source else [])
    # A few more than asked for, in case some have just been edited or deleted.
    rank = min(limit + limit // 100 + 2, SEARCH_DEPTH)
    with contextlib.suppress(RefusedError):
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
        for value in shape.typed([shape.page(found.results)])[column.name].drop_null().to_pylist():
            return Condition(column, ">=" if sort.descending else "<=", (value,))
    return None


class _Source:
    def __init__(self, catalog: Catalog, plan: Plan, limit: int | None) -> None:
        self._catalog = catalog
        self._client = catalog.client
        self._plan = plan
        self._limit = limit
        self._progress = runtime.current().progress

    async def read(self, deliver: Deliver) -> None:
        entry, plan = self._plan.entry, self._plan

        async def filtered(rows: pa.Table) -> None:
            await deliver(await asyncio.to_thread(passing, rows, plan.conditions, plan.search))

        try:
            if isinstance(entry, Objects):
                await self._records(entry.type, filtered)
            elif isinstance(entry, Links):
                await self._links(entry, filtered)
            elif isinstance(entry, Events):
                await read_events(
                    self._catalog, plan, entry, lambda feed: self._scan(feed.type, feed.shape), filtered
                )
            else:
                await filtered(
                    await read_lookup(self._catalog, entry.table, sensitive=plan.options.sensitive)
                )
        finally:
            self._progress.finish(entry.name)

    def _scan(self, object_type: ObjectType, shape: Shape, query: Query | None = None) -> Scan:
        return Scan(
            object_type,
            shape,
            query=query,
            may_lag=query is not None,
            serial=self._limit is not None,
            page_size=self._plan.options.batch_size or SEARCH_PAGE,
            on_total=lambda total: self._progress.expect(self._plan.entry.name, total),
        )

    async def _records(self, object_type: ObjectType, deliver: Deliver) -> None:
        plan, limit, shape = self._plan, self._limit, Shape(self._plan.fetched)
        scan = self._scan(object_type, shape, query_for(object_type, plan.conditions, plan.search))
        began = False

        async def consume(pages: list[Page]) -> None:
            nonlocal began
            began = True
            self._progress.advance(plan.entry.name, sum(len(page.ids) for page in pages))
            await deliver(await asyncio.to_thread(shape.typed, pages))

        if limit and not (plan.conditions or plan.search):
            scan = replace(scan, page_size=min(scan.page_size, limit))
        try:
            if limit and limit > _READ_SERIALLY:
                end = await self._id_after(scan, limit)
                await read_in_order(replace(scan, spans=[Span(0, end)], serial=False), self._client, consume)
                scan = replace(scan, spans=[Span(end, END)] * (end < END))
            await read_in_order(scan, self._client, consume)
        except RefusedError as error:
            if began or scan.query is None or error.status != 400:
                raise
            # Search will not take this filter, so everything is read and the filter applied here.
            await read_in_order(self._scan(object_type, shape), self._client, consume)

    async def _id_after(self, scan: Scan, count: int) -> int:
        """Where the first so many records end, so that they can be read in parallel and no more."""
        end = 0
        for rank in (min(SEARCH_DEPTH, count - passed) for passed in range(0, count, SEARCH_DEPTH)):
            found = await records.search(
                self._client, scan.type, within(Span(end, END), scan.query), limit=1, offset=rank - 1
            )
            if not found.results:
                return END
            end = found.results[0].id + 1
        return end

    async def _links(self, entry: Links, deliver: Deliver) -> None:
        if refusal := (await self._catalog.access(entry.type)).refusal:
            raise refusal
        only = [
            each.values
            for each in self._plan.conditions
            if (each.column.name, each.operator) == ("to_table", "=")
        ]
        if only:
            named = [each for each in await self._catalog.types() if each.table in map(str.lower, only[0])]
            targets = list(
                compress(
                    named, await tasks.gather(self._catalog.can_link(entry.type, each) for each in named)
                )
            )
        else:
            targets = await linked_types(self._catalog, entry.type)

        async def consume(pages: list[Page]) -> None:
            ids = [id_ for page in pages for id_ in page.ids]
            batches = tasks.chunks(ids, associations.BATCH)
            links = await read_links(
                self._client, entry.type, ((each, batch) for batch in batches for each in targets)
            )
            for target, error in links.refusals.items():
                self._plan.warn(f"The links to {target} are left out. {error}")
            self._progress.advance(entry.name, len(ids))
            rows = entry.table.rows(set(links.rows))
            await deliver(rows.sort_by([(name, "ascending") for name in entry.table.key]))

        await read_in_order(self._scan(entry.type, Shape()), self._client, consume)
