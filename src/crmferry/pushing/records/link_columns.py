"""Reads `--link`: which column names which object's records, and with what types of link."""

from collections.abc import Sequence
from dataclasses import dataclass

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.labels import fold
from crmferry.catalog.names import Objects
from crmferry.catalog.schema import ID
from crmferry.errors import UsageError, nearest
from crmferry.hubspot.associations import LinkType
from crmferry.hubspot.types import ObjectType
from crmferry.options.common import split_pairs
from crmferry.options.push import PushOptions
from crmferry.pushing.fields import Field
from crmferry.pushing.mapping import Headers, Mapped
from crmferry.pushing.records.columns import finder_for, is_id


@dataclass
class LinkColumn:
    target: ObjectType
    field: Field
    """Its column is the target's property."""
    types: tuple[LinkType, ...]
    """The unlabelled type, and the label if there is one."""
    first_types: tuple[LinkType, ...] = ()
    """What a new record's first link needs besides."""


async def link_columns(
    catalog: Catalog, source: ObjectType, headers: Headers, options: PushOptions
) -> list[LinkColumn]:
    specs = split_pairs(options.link, "--link", "OBJECT.PROPERTY=COLUMN[:LABEL]")
    return await tasks.gather(_link_column(catalog, source, headers, spec) for spec in specs)


async def _link_column(
    catalog: Catalog, source: ObjectType, headers: Headers, spec: tuple[str, str]
) -> LinkColumn:
    left, right = spec
    table, dot, name = left.partition(".")
    entry = await catalog.one(table) if dot else None
    if not isinstance(entry, Objects):
        raise UsageError(
            f"--link cannot use {left!r}. Name an object and its property, as in companies.domain=firm."
        )
    position, label = _position_and_label(headers, right)
    async with tasks.group() as group:
        finding = group.create_task(finder_for(catalog, entry.type))
        kinds = await catalog.link_types(source, entry.type)
    column = finding.result().find(name, "--link")
    mapped = Mapped(ID if is_id(column) else column, headers.all[position], position)
    types = _types(kinds, label, ends=f"{source.table} to {entry.name}")
    # HubSpot creates no lead without a primary contact.
    first_types = tuple(kind for kind in kinds if kind.primary and source.table == "leads")
    return LinkColumn(entry.type, Field(mapped), types, first_types)


def _position_and_label(headers: Headers, text: str) -> tuple[int, str]:
    header, label = text, ""
    if ":" in text and headers.position(text) is None:  # a header may have a colon in it
        header, label = text.rsplit(":", 1)
    return headers.find(header.strip(), "--link"), label


def _types(kinds: Sequence[LinkType], label: str, *, ends: str) -> tuple[LinkType, ...]:
    unlabelled = [kind for kind in kinds if kind.label is None]
    if not unlabelled:
        raise UsageError(f"--link: HubSpot cannot link {ends}.")
    # Of several unlabelled types, the plain one is HubSpot's own.
    plain = max(unlabelled, key=lambda kind: kind.category == "HUBSPOT_DEFINED")
    if not label:
        return (plain,)
    for kind in kinds:
        if kind.label and fold(kind.label) == fold(label):
            return plain, kind
    hint = nearest(label, (kind.label for kind in kinds if kind.label))
    raise UsageError(f"--link: links from {ends} have no label {label!r}. {hint}")
