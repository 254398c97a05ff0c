"""`describe`: the tables, or one table's columns, as they are in HubSpot now."""

import logging
from functools import partial

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.columns import columns_for
from crmferry.catalog.labels import choices_for
from crmferry.catalog.names import Entry, Events, Links, Objects
from crmferry.catalog.schema import ID, Column
from crmferry.hubspot.metadata import is_key
from crmferry.hubspot.types import CUSTOM_SCOPES, ObjectType
from crmferry.options.export import DescribeOptions
from crmferry.reading.access import refusal
from crmferry.session import Session, metered
from crmferry.summaries.export import ColumnInfo, Description, TableInfo

log = logging.getLogger(__name__)


async def describe(session: Session, options: DescribeOptions) -> Description:
    async with session.catalog(options) as catalog:
        if options.table is None:
            tables = await describe_tables(catalog, await catalog.entries())
            if refused := catalog.customs_refusal:
                tables["custom_objects"] = TableInfo(
                    kind="custom object", readable=False, scopes=list(CUSTOM_SCOPES), reason=str(refused)
                )
        else:
            entry = await catalog.one(options.table)
            if refused := await refusal(catalog, entry):
                raise refused
            tables = await describe_tables(catalog, [entry])
            tables[entry.name].columns = await describe_columns(catalog, entry)
        return metered(Description(tables=tables, warnings=warn_of_gaps(catalog)), catalog.client)


def warn_of_gaps(catalog: Catalog) -> list[str]:
    warnings = [f"Not all is described. {fault}" for fault in catalog.faults().values()]
    for warning in warnings:
        log.warning("%s", warning)
    return warnings


def _kind(entry: Entry) -> str:
    if isinstance(entry, Objects):
        return "custom object" if entry.type.custom else "activity" if entry.type.activity else "object"
    return "links" if isinstance(entry, Links) else "events" if isinstance(entry, Events) else "look-up"


async def describe_tables(catalog: Catalog, entries: list[Entry]) -> dict[str, TableInfo]:
    refusals = await tasks.gather(refusal(catalog, entry) for entry in entries)
    return {
        entry.name: TableInfo(
            kind=_kind(entry),
            readable=not refused,
            scopes=list(entry.scopes),
            reason=str(refused) if refused else None,
        )
        for entry, refused in zip(entries, refusals, strict=True)
    }


async def describe_columns(catalog: Catalog, entry: Entry) -> list[ColumnInfo]:
    if not isinstance(entry, Objects):
        return [ColumnInfo(name=column.name, type=column.type.value) for column in entry.table.columns]
    definitions = await catalog.properties(entry.type) + await catalog.sensitive_properties(entry.type)
    described = await tasks.gather(
        _column(catalog, entry.type, column) for column in columns_for(definitions)
    )
    return [
        ColumnInfo(name=ID.name, type=ID.type.value, label="Record ID", unique=True, read_only=True),
        *described,
    ]


async def _column(catalog: Catalog, object_type: ObjectType, column: Column) -> ColumnInfo:
    definition = column.source
    assert definition is not None
    listed = partial(choices_for, catalog, object_type, definition)
    choices = None if await catalog.refusal_of(listed()) else await listed()
    return ColumnInfo(
        name=column.name,
        type=column.type.value,
        label=definition.label,
        description=definition.description or None,
        options={choice.value: choice.label for choice in choices.all} if choices else {},
        unique=is_key(object_type, definition),
        computed=definition.computed,
        read_only=definition.read_only,
        sensitive=definition.sensitive,
    )
