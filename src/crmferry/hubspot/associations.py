"""Reading and writing the links between records."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from crmferry.errors import RefusedError, ScopeError
from crmferry.hubspot import VERSION
from crmferry.hubspot.client import ApiCall, Client
from crmferry.hubspot.limiter import Budget
from crmferry.hubspot.paging import Envelope, Id, Paged, Results, senseless, stuck
from crmferry.hubspot.types import ObjectType

BATCH = 1000
WRITE_BATCH = 100
PRIMARY = "Primary"


class LinkType(msgspec.Struct, rename="camel", frozen=True, gc=False):
    category: str
    type_id: Id
    label: str | None = None

    @property
    def key(self) -> tuple[str, int]:
        return self.category, self.type_id

    @property
    def primary(self) -> bool:
        return self.category == "HUBSPOT_DEFINED" and (self.label or "").startswith(PRIMARY)

    def spelled(self) -> dict[str, object]:
        return {"associationCategory": self.category, "associationTypeId": self.type_id}


class Target(msgspec.Struct, gc=False):
    id: Id = msgspec.field(name="toObjectId")
    types: list[LinkType] = msgspec.field(name="associationTypes")


class _Source(msgspec.Struct, gc=False):
    id: int


class _Links(Paged):
    source: _Source = msgspec.field(name="from")
    to: list[Target]


class _Context(msgspec.Struct, rename="camel"):
    from_object_id: int | list[int] = []


class _LinkProblem(msgspec.Struct, rename="camel"):
    sub_category: str | None = None
    context: _Context = msgspec.field(default_factory=_Context)


class _LinksAnswer(Envelope):
    results: list[_Links] = msgspec.field(default_factory=list)
    errors: list[_LinkProblem] = msgspec.field(default_factory=list)


def call(source: ObjectType, target: ObjectType, action: str, body: object = None) -> ApiCall:
    path = f"/crm/associations/{VERSION}/{source.id}/{target.id}/{action}"
    scopes = tuple(dict.fromkeys(source.scopes + target.scopes))
    return ApiCall("GET" if body is None else "POST", path, None, body, Budget.ASSOCIATIONS, scopes)


async def link_types(client: Client, source: ObjectType, target: ObjectType) -> list[LinkType]:
    """The kinds of link from one type to another: none if the two cannot be linked."""
    try:
        return (await client.send(call(source, target, "labels"), Results[LinkType])).results
    except RefusedError as error:
        if error.status != 400 or not error.body:
            raise
        return []


async def read(
    client: Client, source: ObjectType, target: ObjectType, ids: Sequence[int]
) -> dict[int, list[Target]]:
    """All the links of up to `BATCH` records. An id that HubSpot gave no clear answer for is left out."""
    found: dict[int, list[Target]] = {}
    cursors: dict[int, str | None] = dict.fromkeys(ids)
    followed: set[tuple[int, str | None]] = set()
    while cursors:
        if followed.intersection(cursors.items()):
            raise stuck(call(source, target, "batch/read").path)
        followed.update(cursors.items())
        inputs = [{"id": str(id_), **({"after": after} if after else {})} for id_, after in cursors.items()]
        answer = await client.send(call(source, target, "batch/read", {"inputs": inputs}), _LinksAnswer)
        if not (answer.results or answer.errors):
            raise senseless(call(source, target, "batch/read").path, "it speaks of none of the records")
        answered = {links.source.id: links.to for links in answer.results}
        for error in answer.errors:
            if (error.sub_category or "").endswith("NO_ASSOCIATIONS_FOUND"):
                named = error.context.from_object_id
                answered.update({id_: [] for id_ in (named if isinstance(named, list) else [named])})
        for id_ in cursors:
            if id_ in answered:
                found.setdefault(id_, []).extend(answered[id_])
            else:
                found.pop(id_, None)
        cursors = {links.source.id: links.after for links in answer.results if links.after}
    return found


class _Linked(msgspec.Struct, rename="camel"):
    from_object_id: int
    to_object_id: int


class _Created(msgspec.Struct):
    results: list[_Linked] = []
    errors: list[dict[str, Any]] = []


Pair = tuple[int, int]


def _typed(links: Mapping[Pair, Sequence[LinkType]]) -> dict[str, object]:
    inputs = [
        {"from": {"id": str(source)}, "to": {"id": str(target)}, "types": [kind.spelled() for kind in kinds]}
        for (source, target), kinds in links.items()
    ]
    return {"inputs": inputs}


async def create(
    client: Client, source: ObjectType, target: ObjectType, links: Mapping[Pair, Sequence[LinkType]]
) -> dict[Pair, str]:
    """Give each pair exactly these types, replacing its labels. Returns why, for those that were not linked."""
    try:
        answer = await client.send(call(source, target, "batch/create", _typed(links)), _Created)
    except ScopeError:
        raise
    except RefusedError as error:
        return dict.fromkeys(links, str(error))
    linked = {(each.from_object_id, each.to_object_id) for each in answer.results}
    messages = dict.fromkeys(str(error.get("message")) for error in answer.errors)
    return dict.fromkeys(links.keys() - linked, "; ".join(messages) or "HubSpot left it out")


async def remove_labels(
    client: Client, source: ObjectType, target: ObjectType, links: Mapping[Pair, Sequence[LinkType]]
) -> None:
    await client.send(call(source, target, "batch/labels/archive", _typed(links)), object)


async def remove(client: Client, source: ObjectType, target: ObjectType, pairs: Sequence[Pair]) -> None:
    inputs = [{"from": {"id": str(one)}, "to": [{"id": str(other)}]} for one, other in pairs]
    await client.send(call(source, target, "batch/archive", {"inputs": inputs}), object)
