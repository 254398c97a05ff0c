"""Lists and their memberships."""

from bisect import bisect_left
from collections.abc import Sequence

import msgspec

from ..model.lists import RecordList
from ..times import iso
from ..wire import Json, Request, Response, invalid, not_found, whole_number
from . import paging
from .objects import check_batch_size
from .portal import Portal
from .routing import Route, crm


class _ListSearch(msgspec.Struct, rename="camel"):
    count: int = 20
    offset: int = 0
    query: str | None = None
    list_ids: list[str] | None = None
    processing_types: list[str] | None = None


def search_lists(portal: Portal, request: Request) -> Response:
    portal.require(request, "crm.lists.read")
    body = request.read(_ListSearch)
    if not (0 < body.count <= 500 and 0 <= body.offset < 10_000):
        raise invalid("count must be between 1 and 500, and offset under 10000.")
    if portal.switches.list_search_needs_filters and None in (body.list_ids, body.processing_types):
        raise invalid("listIds and processingTypes are required.")
    found = [
        each
        for each in portal.account.lists.all().values()
        if (body.query or "").lower() in each.name.lower()
        and (not body.list_ids or str(each.id) in body.list_ids)
        and (not body.processing_types or each.processing_type in body.processing_types)
    ]
    shown = [_describe(portal, each) for each in found[body.offset : body.offset + body.count]]
    offset = body.offset + len(shown)
    return Response({"lists": shown, "hasMore": offset < len(found), "offset": offset, "total": len(found)})


def list_members(portal: Portal, request: Request) -> Response:
    members = portal.account.lists.members(_named(portal, request).id)
    ids = list(members)
    start = bisect_left(ids, paging.position(request.query.get("after"), opaque=True))
    end = start + paging.page_size(request, 100, 250)
    results = [{"recordId": str(each), "membershipTimestamp": iso(members[each])} for each in ids[start:end]]
    more = paging.next_page(paging.cursor(ids[end], opaque=True)) if end < len(ids) else {}
    return Response({"results": results, "total": len(ids), **more})


def add_members(portal: Portal, request: Request) -> Response:
    chosen, live, missing = _change(portal, request)
    members = portal.account.lists.members(chosen.id)
    added = [each for each in live if each not in members]
    portal.account.lists.add(chosen.id, added)
    return _changed(added, [], missing)


def remove_members(portal: Portal, request: Request) -> Response:
    chosen, live, missing = _change(portal, request)
    members = portal.account.lists.members(chosen.id)
    removed = [each for each in live if each in members]
    portal.account.lists.remove(chosen.id, removed)
    return _changed([], removed, missing)


def _describe(portal: Portal, each: RecordList) -> Json:
    return {
        "listId": str(each.id),
        "listVersion": 1,
        "name": each.name,
        "objectTypeId": portal.account.type_id(each.object_type),
        "processingType": each.processing_type,
        "processingStatus": "COMPLETE",
        "createdAt": iso(each.created_at),
        "updatedAt": iso(each.created_at),
        "additionalProperties": {"hs_list_size": str(len(portal.account.lists.members(each.id)))},
    }


def _named(portal: Portal, request: Request) -> RecordList:
    portal.require(request, "crm.lists.read")
    chosen = portal.account.lists.all().get(whole_number(request.params["id"]) or 0)
    if chosen is None:
        raise not_found(f"List {request.params['id']} does not exist.")
    if not portal.account.tables[chosen.object_type].active:
        raise invalid(
            "The list's object type is not active.", subCategory="ListError.INVALID_OBJECT_TYPE_FOR_LIST"
        )
    return chosen


def _change(portal: Portal, request: Request) -> tuple[RecordList, list[int], list[str]]:
    """The list to change, the live records that the body names, and the ids that name none."""
    chosen = _named(portal, request)
    portal.require(request, "crm.lists.write")
    if chosen.processing_type not in ("MANUAL", "SNAPSHOT"):
        raise invalid(f"The members of a {chosen.processing_type} list cannot be changed.")
    sent = request.read(list[str | int])
    check_batch_size(len(sent), portal.switches.membership_batch_limit)
    rows = portal.account.tables[chosen.object_type].rows
    ids = {str(key): whole_number(key) or 0 for key in sent}
    return (
        chosen,
        [each for each in ids.values() if each in rows],
        [key for key in ids if ids[key] not in rows],
    )


def _changed(added: list[int], removed: list[int], missing: list[str]) -> Response:
    # The first name is HubSpot's own misspelling.
    lists: dict[str, Sequence[int | str]] = {
        "recordsIdsAdded": added,
        "recordIdsRemoved": removed,
        "recordIdsMissing": missing,
    }
    return Response({name: list(map(str, ids)) for name, ids in lists.items() if ids})


ROUTES = [
    Route("POST", crm("lists", "/search"), search_lists),
    Route("GET", crm("lists", "/{id}/memberships"), list_members),
    Route("PUT", crm("lists", "/{id}/memberships/add"), add_members),
    Route("PUT", crm("lists", "/{id}/memberships/remove"), remove_members),
]
