"""Creating and changing properties."""

import re
from dataclasses import replace

import msgspec

from ..model.object_types import ACTIVITIES
from ..model.properties import FIELD_TYPES, SENSITIVITIES, PropertySchema
from ..model.table import RowTable
from ..wire import ApiError, Request, Response, invalid, not_found
from .portal import Portal
from .routing import Route, crm

_MOST_UNIQUE = 10


class _Option(msgspec.Struct):
    value: str
    label: str


class _New(msgspec.Struct, rename="camel"):
    name: str
    label: str
    group_name: str
    type: str
    field_type: str
    options: list[_Option] = []
    has_unique_value: bool = False
    hidden: bool = False
    data_sensitivity: str = "non_sensitive"


class _Patch(msgspec.Struct, rename="camel"):
    """`hasUniqueValue` is missing on purpose: HubSpot accepts it here and changes nothing."""

    label: str | None = None
    group_name: str | None = None
    options: list[_Option] | None = None
    hidden: bool | None = None


def create_property(portal: Portal, request: Request) -> Response:
    table = _table(portal, request)
    new = request.read(_New)
    if not re.fullmatch(r"[a-z][a-z0-9_]*", new.name):
        raise invalid("A property name must start with a letter and hold only a-z, 0-9 and underscores.")
    if new.type not in FIELD_TYPES or new.data_sensitivity not in SENSITIVITIES:
        raise invalid(f"Unknown type or sensitivity: {new.type}, {new.data_sensitivity}")
    if new.name in table.properties:
        raise ApiError(409, f"A property named '{new.name}' already exists.", "OBJECT_ALREADY_EXISTS")
    if new.has_unique_value:
        if table.type.name in ACTIVITIES and not portal.switches.unique_on_activities:
            raise invalid(f"Object type {table.type.type_id} cannot have unique properties.")
        if sum(each.unique and not each.built_in for each in table.properties.values()) >= _MOST_UNIQUE:
            raise invalid(f"An object type can have at most {_MOST_UNIQUE} unique properties.")
    made = PropertySchema(
        new.name,
        new.type,
        new.label,
        new.field_type,
        {each.value: each.label for each in new.options},
        new.data_sensitivity,
        unique=new.has_unique_value,
        hidden=new.hidden,
        built_in=False,
        group=new.group_name,
    )
    return Response(table.save(made, portal.account.now()).definition(table.type), 201)


def update_property(portal: Portal, request: Request) -> Response:
    table, patch = _table(portal, request), request.read(_Patch)
    old = table.properties.get(request.params["name"])
    if old is None:
        raise not_found(f"Unable to find property {request.params['name']}")
    changed = replace(
        old,
        label=patch.label or old.label,
        group=patch.group_name or old.group,
        options=old.options if patch.options is None else {each.value: each.label for each in patch.options},
        hidden=old.hidden if patch.hidden is None else patch.hidden,
    )
    return Response(table.save(changed, portal.account.now()).definition(table.type))


def _table(portal: Portal, request: Request) -> RowTable:
    table = portal.find_table(request.params["type"])
    portal.require(request, f"crm.schemas.{table.type.scope}.write")
    return table


ROUTES = [
    Route("POST", crm("properties", "/{type}"), create_property),
    Route("PATCH", crm("properties", "/{type}/{name}"), update_property),
]
