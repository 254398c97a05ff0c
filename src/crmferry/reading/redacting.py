"""Keeps excluded and sensitive properties out of `form_submissions`, where they are fields of a form."""

import re
from collections.abc import Callable, Collection
from functools import cache

import msgspec
import pyarrow as pa

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.values import read_unparsed
from crmferry.hubspot.types import ObjectType
from crmferry.options.parsing import matches

_VALUES = "values"
EXCLUDABLE = ("email", "page_url", _VALUES)
"""The columns that can be emptied. The others say which submission it is."""


def redacted(rows: pa.Table, withheld: Collection[str]) -> pa.Table:
    """The rows without the columns and the fields that these patterns match."""

    @cache
    def is_withheld(field: str) -> bool:
        bare = re.split("[./]", field)[-1]  # a ticket's field is named as in TICKET.subject
        return any(matches(pattern, name) for pattern in withheld for name in (field, bare))

    def without_fields(cell: str | None) -> str | None:
        kept = {field: text for field, text in read_unparsed(cell).items() if not is_withheld(field)}
        return cell and msgspec.json.encode(kept, order="sorted").decode()

    for at, name in enumerate(rows.column_names if withheld else ()):
        if name in EXCLUDABLE and is_withheld(name):
            rows = rows.set_column(at, name, pa.nulls(rows.num_rows, pa.string()))
        elif name == _VALUES:
            rows = rows.set_column(
                at, name, pa.array(map(without_fields, rows[name].to_pylist()), pa.string())
            )
    return rows


def is_filled_by_forms(object_type: ObjectType) -> bool:
    return object_type.custom or object_type.table in ("contacts", "companies", "tickets")


async def sensitive_fields(catalog: Catalog, left_out: Callable[[ObjectType], bool]) -> set[str]:
    """The sensitive properties that a form can fill, of the types whose sensitive values are left out."""
    types = [each for each in await catalog.types() if is_filled_by_forms(each) and left_out(each)]
    found = await tasks.gather(map(catalog.sensitive_properties, await catalog.offered(types)))
    return {definition.name for definitions in found for definition in definitions}
