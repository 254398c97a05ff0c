"""The rows of the look-up tables."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
import pyarrow as pa

from crmferry import tasks
from crmferry.catalog import tables
from crmferry.catalog.account import Catalog
from crmferry.catalog.columns import columns_for
from crmferry.catalog.schema import Column, Table
from crmferry.catalog.values import parse_column
from crmferry.hubspot import lists
from crmferry.hubspot.metadata import Property, stages_of
from crmferry.hubspot.types import BY_TABLE, ObjectType

DESCRIBING = (tables.PROPERTIES.name, tables.PROPERTY_OPTIONS.name)
"""The look-ups that have rows for each type."""
_Item = Mapping[str, Any]
ColumnNames = Callable[[ObjectType, list[Property]], Mapping[str, tuple[str, str]]]
"""Gives the table and the column of each of a type's properties that has one."""


def _usual_names(object_type: ObjectType, definitions: list[Property]) -> dict[str, tuple[str, str]]:
    return {column.property_name: (object_type.table, column.name) for column in columns_for(definitions)}


async def read_lookup(
    catalog: Catalog, table: Table, *, sensitive: bool, column_names: ColumnNames = _usual_names
) -> pa.Table:
    return _rows(table, await lookup_items(catalog, table, sensitive, column_names))


async def lookup_items(
    catalog: Catalog, table: Table, sensitive: bool = False, column_names: ColumnNames = _usual_names
) -> Iterable[_Item]:
    deals, tickets = BY_TABLE["deals"], BY_TABLE["tickets"]
    match table:
        case tables.OWNERS:
            # A deactivated owner's user id moves to another field.
            return (
                {**owner, "userId": owner.get("userId") or owner.get("userIdIncludingInactive")}
                for owner in await catalog.owners()
            )
        case tables.FORMS:
            return await catalog.forms()
        case tables.LISTS:
            found, names = await catalog.lists(), {each.id: each.table for each in await catalog.types()}
            return (
                {
                    **each,
                    "id": each["listId"],
                    "size": lists.size_of(each),
                    "tableName": names.get(each.get("objectTypeId", "")),
                }
                for each in found
            )
        case tables.SUBSCRIPTION_TYPES:
            return await catalog.subscription_types()
        case tables.DEAL_PIPELINES | tables.TICKET_PIPELINES:
            return await catalog.pipelines(deals if table == tables.DEAL_PIPELINES else tickets)
        case tables.DEAL_STAGES | tables.TICKET_STAGES:
            return _stages(await catalog.pipelines(deals if table == tables.DEAL_STAGES else tickets))
    described, _ = await described_types(catalog, sensitive)
    return _properties(described, column_names) if table == tables.PROPERTIES else _options(described)


async def shortfalls(catalog: Catalog, table: Table, sensitive: bool) -> list[str]:
    """Why a look-up that could be read lacks some rows, if it does."""
    if table.name in DESCRIBING:
        return (await described_types(catalog, sensitive))[1]
    return list(filter(None, [(await catalog.lists()).shortfall])) if table.name == tables.LISTS.name else []


async def described_types(
    catalog: Catalog, sensitive: bool
) -> tuple[dict[ObjectType, list[Property]], list[str]]:
    """The properties of each type that the key may read, and what went wrong for any type that is left out."""
    described, faults = {}, []

    async def of(object_type: ObjectType) -> list[Property]:
        ordinary = await catalog.properties(object_type)
        return ordinary + (await catalog.sensitive_properties(object_type) if sensitive else [])

    types = await catalog.offered_types()
    for each, refusal in zip(
        types, await tasks.gather(catalog.refusal_of(of(each)) for each in types), strict=True
    ):
        if refusal is None:
            described[each] = await of(each)
        elif not refusal.withheld:
            faults.append(f"The properties of {each.table} were not read. {refusal}")
    return described, faults


def _stages(pipelines: Iterable[_Item]) -> Iterable[_Item]:
    for pipeline in pipelines:
        for stage in stages_of(pipeline):
            details = stage.get("metadata") or {}
            closed = {"isClosed": details["ticketState"] == "CLOSED"} if "ticketState" in details else {}
            yield {**closed, **details, **stage, "pipelineId": pipeline["id"]}


def _properties(described: Mapping[ObjectType, list[Property]], column_names: ColumnNames) -> Iterable[_Item]:
    for object_type, definitions in described.items():
        columns = column_names(object_type, definitions)
        for definition in definitions:
            column_table, column_name = columns.get(definition.name, (None, None))
            yield {
                **msgspec.to_builtins(definition),
                "tableName": object_type.table,
                "columnTable": column_table,
                "columnName": column_name,
                "computed": definition.computed,
                "readOnly": definition.read_only,
            }


def _options(described: Mapping[ObjectType, list[Property]]) -> Iterable[_Item]:
    for object_type, definitions in described.items():
        for definition in definitions:
            for option in definition.options:
                yield {
                    **msgspec.to_builtins(option),
                    "tableName": object_type.table,
                    "property": definition.name,
                }


def _rows(table: Table, items: Iterable[_Item]) -> pa.Table:
    """Each column takes the field whose name is its own in camel case."""
    fields = {column.name: re.sub("_(.)", lambda m: m[1].upper(), column.name) for column in table.columns}
    distinct = {tuple(_text(item.get(fields[name])) for name in table.key): item for item in items}

    def values(column: Column) -> pa.Array:
        texts = pa.array([_text(item.get(fields[column.name])) for item in distinct.values()], pa.string())
        # An option's value can be the empty text, and a key cannot be null.
        return texts.fill_null("") if column.name in table.key else parse_column(texts, column.type)[0]

    return pa.table([values(column) for column in table.columns], schema=table.arrow)


def _text(value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return msgspec.json.encode(value, order="sorted").decode()
