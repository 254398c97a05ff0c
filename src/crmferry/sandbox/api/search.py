"""Search: filtered and sorted on the lagging index, and capped."""

import heapq
from typing import Literal

import msgspec

from ..model.index import row_id
from ..model.row import Row
from ..model.table import RowTable
from ..wire import Json, Request, Response, invalid
from . import paging
from .filters import SearchFilter, matching, sort_key
from .portal import Portal
from .render import Renderer
from .routing import Route, crm

_MOST_RESULTS = 10_000
_LONGEST_QUERY = 3000


class _Group(msgspec.Struct):
    filters: list[SearchFilter] = []


class _Sort(msgspec.Struct, rename="camel"):
    property_name: str
    direction: Literal["ASCENDING", "DESCENDING"] = "ASCENDING"


class _Search(msgspec.Struct, rename="camel"):
    filter_groups: list[_Group] | None = None
    filters: list[SearchFilter] | None = None
    sorts: list[_Sort | str] | None = None
    properties: list[str] | None = None
    query: str | None = None
    limit: int = 10
    after: str | int | None = None

    def groups(self) -> list[list[SearchFilter]]:
        groups = [group.filters for group in self.filter_groups or ()] or [self.filters or []]
        if len(groups) > 5 or max(map(len, groups)) > 6 or sum(map(len, groups)) > 18:
            raise invalid("Too many filters: at most 5 groups of 6 filters, and 18 in all.")
        return groups

    def sort(self, default: str) -> _Sort:
        first, *others = self.sorts or [default]
        if others:
            raise invalid("Only one sort is allowed.")
        if isinstance(first, str):
            return _Sort(first.removeprefix("-"), "DESCENDING" if first.startswith("-") else "ASCENDING")
        return first


def search(portal: Portal, request: Request) -> Response:
    table = portal.table(request)
    switches = portal.switches
    body = request.read(_Search)
    if switches.search_body_limit is not None and len(request.content.decode()) > switches.search_body_limit:
        raise invalid(f"The request body is longer than {switches.search_body_limit} characters.")
    if len(body.query or "") > _LONGEST_QUERY:
        raise invalid(f"The query is longer than {_LONGEST_QUERY} characters.")
    if not 0 <= body.limit <= 200:
        raise invalid("The limit must be between 0 and 200.")
    start = paging.position(str(body.after or ""), opaque=False)
    end = start + body.limit
    if end > _MOST_RESULTS:
        raise invalid("There was a problem with the request.")

    groups = body.groups()
    portal.require_sensitive(
        request, table, (each.property_name for group in groups for each in group), "read"
    )
    without_computed = switches.search_values == "no_computed"
    renderer = Renderer(portal, request, table, body.properties or (), without_computed=without_computed)
    rows = _find(portal, table, groups, body.query)
    shown = _first(table, rows, body.sort(table.type.created), end)[start:]
    if switches.search_values != "stale":
        shown = [table.rows.get(row.id, row) for row in shown]

    answer: Json = {
        "total": min(len(rows), switches.search_total_cap or len(rows)),
        "results": [renderer.record(row) for row in shown],
    }
    if shown and end < len(rows):
        answer |= paging.next_page(str(end))
    return Response(answer)


def _find(portal: Portal, table: RowTable, groups: list[list[SearchFilter]], query: str | None) -> list[Row]:
    table.index.advance(portal.account.clock())
    rows, *more = (matching(portal.account, table, group) for group in groups)
    if more:
        rows = sorted({row.id: row for group in (rows, *more) for row in group}.values(), key=row_id)
    if query and (terms := query.lower().replace("*", " ").split()):
        names = table.type.searched.split()

        def mentions(row: Row) -> bool:
            stored = table.stored(row)
            text = " ".join(stored.get(name) or "" for name in names).lower()
            return all(term in text for term in terms)

        found = table.index.cached(query, lambda: list(filter(mentions, table.index.rows)))
        ids = set(map(row_id, found))
        rows = [row for row in rows if row.id in ids]
    return rows


def _first(table: RowTable, rows: list[Row], sort: _Sort, count: int) -> list[Row]:
    """The first `count` rows in this order. Ties go by id, and rows without a value come last."""
    descending = sort.direction == "DESCENDING"
    if sort.property_name == "hs_object_id":
        return rows[: -count - 1 : -1] if descending else rows[:count]
    key = sort_key(table, sort.property_name)
    unset: list[Row] = []
    if sort.property_name not in (table.type.created, table.type.modified):
        unset = [row for row in rows if key(row) is None]
        rows = [row for row in rows if key(row) is not None]
    pick = heapq.nlargest if descending else heapq.nsmallest
    return (pick(count, rows, key=key) + unset)[:count]


ROUTES = [Route("POST", crm("objects", "/{type}/search"), search, bucket="search")]
