"""Reading links and their labels."""

import msgspec

from ..model.links import Pair
from ..model.table import RowTable
from ..wire import ApiError, Json, Request, Response, invalid, whole_number
from . import paging
from .objects import check_batch_size
from .portal import Action, Portal
from .routing import Route, crm


class _Input(msgspec.Struct):
    id: str | int
    after: str | None = None


class _LinksRead(msgspec.Struct):
    inputs: list[_Input]


def ends(portal: Portal, request: Request, action: Action = "read") -> tuple[RowTable, RowTable, Pair | None]:
    """The two tables that the path names, and their pair if they can be linked."""
    table, other = portal.table(request, action=action), portal.table(request, request.params["to"], action)
    pair = portal.account.graph.pairs.get((table.type.name, other.type.name))
    if pair is None and portal.switches.impossible_pair == "400":
        raise no_such_pair(table, other)
    return table, other, pair


def no_such_pair(table: RowTable, other: RowTable) -> ApiError:
    return invalid(f"No association is defined from {table.type.type_id} to {other.type.type_id}.")


def bad_id(key: str | int) -> ApiError:
    return invalid(f"{key} is not a valid ID", subCategory="crm.associations.INVALID_IDENTIFIER")


def read_labels(portal: Portal, request: Request) -> Response:
    _, _, pair = ends(portal, request)
    return Response({"results": [each.definition() for each in pair.types] if pair else []})


def read_batch(portal: Portal, request: Request) -> Response:
    table, other, _ = ends(portal, request)
    inputs = request.read(_LinksRead).inputs
    check_batch_size(len(inputs), 1000)
    results, errors = [], []
    for key, after in dict.fromkeys((str(each.id), each.after) for each in inputs):
        record_id = whole_number(key)
        if record_id is None:
            errors.append(bad_id(key).body)
            continue
        links, more = _page(portal, table, record_id, other, after, portal.switches.association_page_size)
        if links:
            results.append({"from": {"id": key}, "to": links, **more})
        else:
            errors.append(_no_links(table, key, other))
    return portal.batch(results, errors)


def read_one(portal: Portal, request: Request) -> Response:
    table, other, _ = ends(portal, request)
    record_id = whole_number(request.params["id"])
    if record_id is None:
        raise bad_id(request.params["id"])
    limit = min(paging.page_size(request, 500, 500), portal.switches.association_page_size)
    links, more = _page(portal, table, record_id, other, request.query.get("after"), limit)
    return Response({"results": links, **more})


def _page(
    portal: Portal, table: RowTable, record_id: int, other: RowTable, after: str | None, limit: int
) -> tuple[list[Json], Json]:
    lowest = paging.position(after, opaque=True)
    links = [
        link
        for link in portal.account.linked(table.type.name, record_id, other.type.name)
        if link[0] >= lowest
    ]
    shown = [
        {"toObjectId": to_id, "associationTypes": [each.definition() for each in types]}
        for to_id, types in links[:limit]
    ]
    return shown, paging.next_page(paging.cursor(links[limit][0], opaque=True)) if len(links) > limit else {}


def _no_links(table: RowTable, key: str, other: RowTable) -> Json:
    start, end = table.type.singular, other.type.singular
    return {
        "status": "error",
        "category": "OBJECT_NOT_FOUND",
        "subCategory": "crm.associations.NO_ASSOCIATIONS_FOUND",
        "message": f"No {end} is associated with {start} {key}.",
        "context": {"fromObjectId": [key], "fromObjectType": [start], "toObjectType": [end]},
    }


ROUTES = [
    Route("GET", crm("associations", "/{type}/{to}/labels", "v4"), read_labels, "associations"),
    Route("POST", crm("associations", "/{type}/{to}/batch/read", "v4"), read_batch, "associations"),
    Route("GET", crm("objects", "/{type}/{id}/associations/{to}", "v4"), read_one, "associations"),
]
