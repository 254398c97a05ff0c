"""The part that each of a source's columns plays in a push to an object table: value, key, link or date."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.columns import columns_for
from crmferry.catalog.headers import RECORD_ID, Finder
from crmferry.catalog.labels import choices_for, fold
from crmferry.catalog.names import Objects
from crmferry.catalog.schema import ID, UPDATED_AT, Column
from crmferry.errors import UsageError, nearest
from crmferry.hubspot import records
from crmferry.hubspot.associations import LinkType
from crmferry.hubspot.metadata import is_key
from crmferry.hubspot.types import ObjectType
from crmferry.options.common import split_pairs
from crmferry.options.push import PushOptions
from crmferry.pushing.fields import Field
from crmferry.pushing.mapping import Headers, Mapped, is_read_only, map_columns, unzoned
from crmferry.pushing.sources.base import Source


@dataclass
class LinkColumn:
    target: ObjectType
    field: Field
    """Its column is the target's property."""
    types: tuple[LinkType, ...]
    """The unlabelled type, and the label if there is one."""
    first_types: tuple[LinkType, ...] = ()
    """What a new record's first link needs besides."""


@dataclass
class Layout:
    values: list[Field] = field(default_factory=list)
    keys: list[Field] = field(default_factory=list)
    """The first that is not blank identifies the row."""
    source_key: Field | None = None
    links: list[LinkColumn] = field(default_factory=list)
    exported: Field | None = None
    """Gives the record's modified date as it was when the row was exported."""
    unparsed: int | None = None
    read_only: list[str] = field(default_factory=list)
    own_export: bool = False

    @property
    def fields(self) -> list[Field]:
        extra = (self.source_key, self.exported, *self.keys, *(link.field for link in self.links))
        return [
            *self.values,
            *(each for each in extra if each and not any(each is value for value in self.values)),
        ]


async def finder_for(catalog: Catalog, object_type: ObjectType, *, sensitive: bool = False) -> Finder:
    definitions = await catalog.properties(object_type)
    definitions = definitions + (await catalog.sensitive_properties(object_type) if sensitive else [])
    return Finder(object_type.table, [ID, *columns_for(definitions)])


def is_id(column: Column) -> bool:
    return column.name in (ID.name, records.ID)


async def lay_out(catalog: Catalog, object_type: ObjectType, source: Source, options: PushOptions) -> Layout:
    headers, layout = Headers(source.headers), Layout()
    updated_at, layout.unparsed = headers.position(UPDATED_AT.name), headers.position("_unparsed")
    layout.own_export = bool(source.exported_at) or (updated_at, layout.unparsed) != (None, None)
    layout.own_export |= {ID.name, records.ID, object_type.modified}.issubset(source.headers)
    specs = split_pairs(options.link, "--link", "OBJECT.PROPERTY=COLUMN[:LABEL]")
    layout.links = await tasks.gather(_link(catalog, object_type, headers, *spec) for spec in specs)
    if options.source_key:
        position = headers.find(options.source_key, "--source-key")
        layout.source_key = Field(Mapped(Column(options.source_key), headers.all[position], position))

    used = {each.mapped.position for each in layout.fields}
    finder = await finder_for(catalog, object_type)
    try:
        mapped = map_columns(headers, finder, options, used)
    except UsageError:
        # Few pushes name a sensitive property, so those are looked up only when a name is not found.
        finder = await finder_for(catalog, object_type, sensitive=True)
        mapped = map_columns(headers, finder, options, used)
    labelled = layout.own_export and RECORD_ID in source.headers
    for each in mapped:
        if is_id(each.column):
            continue
        if not is_read_only(each.column):
            layout.values.append(Field(each, labels_first=labelled))
        elif each.explicit:
            raise UsageError(
                f"{each.header}: {each.column.name} is read-only in HubSpot, so it cannot be written."
            )
        else:
            layout.read_only.append(each.header)
    found = await tasks.gather(
        choices_for(catalog, object_type, each.column.source) for each in layout.values if each.column.source
    )
    for value, choices in zip(layout.values, found, strict=True):
        value.choices = choices

    layout.keys = _keys(object_type, finder, headers, mapped, layout, options)
    if updated_at is not None:
        header = headers.all[updated_at]
        layout.exported = Field(Mapped(UPDATED_AT, header, updated_at, zone=unzoned(header)[1]))
    elif modified := next((each for each in mapped if each.column.name == object_type.modified), None):
        layout.exported = Field(modified) if layout.keys and is_id(layout.keys[0].column) else None
    if options.mode == "archive":
        layout.values, layout.links, layout.read_only = [], [], []
    elif not (layout.values or layout.links or layout.own_export):
        raise UsageError("The source has no column to write. Add one, or give --value or --link.")
    return layout


def _keys(
    object_type: ObjectType,
    finder: Finder,
    headers: Headers,
    mapped: Sequence[Mapped],
    layout: Layout,
    options: PushOptions,
) -> list[Field]:
    def field_for(name: str) -> Field | None:
        written = next((each for each in layout.values if each.name == name), None)
        return written or next((Field(each) for each in mapped if each.column.name == name), None)

    ids = sorted(
        (replace(each, column=ID) for each in mapped if is_id(each.column)),
        key=lambda each: fold(each.header) == "id",
    )
    bare = [each for each in ids if fold(each.header) == "id" and not each.explicit and not layout.own_export]
    result_id = headers.position("_id") if headers.position("_status") is not None else None
    key = finder.find(options.key, "--key") if options.key else None
    if key and is_id(key):
        wanted = [each for each in ids if fold(each.header) == fold(options.key or "")] or ids
        if not wanted:
            raise UsageError(
                "--key: the source has no column of record ids. Name one with --map COLUMN=hs_object_id."
            )
        return [Field(wanted[0])]
    if bare and result_id is None:
        raise UsageError(
            "The source has a column `id`. If it holds HubSpot's record ids, say --key id; if not, say --ignore id."
        )
    if key:
        if found := field_for(key.name):
            return [found]
        raise UsageError(f"--key: no column is mapped to {key.name}. Name one with --map COLUMN={key.name}.")
    if options.source_key:
        return []
    email = field_for("email") if object_type.table == "contacts" else None
    keys = [Field(each) for each in ids if each not in bare][:1] or ([email] if email else [])
    if result_id is not None:
        keys.insert(0, Field(Mapped(ID, "_id", result_id)))
    if not keys and options.mode != "insert":
        unique = [
            each.name
            for each in finder.columns
            if each.source and is_key(object_type, each.source) and not is_read_only(each)
        ]
        raise UsageError(
            f"Nothing says which record a row is. Add a column for {' or '.join([records.ID, *unique])} and name "
            "it with --key, which also takes a property that is not unique, such as a company's domain. Or use "
            "--source-key COLUMN for an id of your own, or --mode insert to create every row."
        )
    return keys


async def _link(catalog: Catalog, source: ObjectType, headers: Headers, left: str, right: str) -> LinkColumn:
    table, dot, name = left.partition(".")
    entry = await catalog.one(table) if dot else None
    if not isinstance(entry, Objects):
        raise UsageError(
            f"--link cannot use {left!r}. Name an object and its property, as in companies.domain=firm."
        )
    header, label = (
        (right, "") if headers.position(right) is not None or ":" not in right else right.rsplit(":", 1)
    )
    position = headers.find(header.strip(), "--link")
    async with tasks.group() as group:
        finding = group.create_task(finder_for(catalog, entry.type))
        kinds = await catalog.link_types(source, entry.type)
    column = finding.result().find(name, "--link")
    plain = [kind for kind in kinds if kind.label is None]
    if not plain:
        raise UsageError(f"--link: HubSpot cannot link {source.table} to {entry.name}.")
    # Of several unlabelled types, the plain one is HubSpot's own.
    types = [max(plain, key=lambda kind: kind.category == "HUBSPOT_DEFINED")]
    if label:
        types += [kind for kind in kinds if kind.label and fold(kind.label) == fold(label)][:1]
        if len(types) == 1:
            hint = nearest(label, (kind.label for kind in kinds if kind.label))
            raise UsageError(
                f"--link: links from {source.table} to {entry.name} have no label {label!r}. {hint}"
            )
    # HubSpot creates no lead without a primary contact.
    first = tuple(kind for kind in kinds if kind.primary and source.table == "leads")
    mapped = Mapped(ID if is_id(column) else column, headers.all[position], position)
    return LinkColumn(entry.type, Field(mapped), tuple(types), first)
