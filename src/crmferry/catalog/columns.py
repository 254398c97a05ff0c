"""The column that a HubSpot property becomes: its type and its name."""

import hashlib
import re
from collections.abc import Container, Iterable, Sequence

from crmferry.catalog.schema import CREATED_AT, FIXED, ID, UNPARSED, UPDATED_AT, Column, Table, Type
from crmferry.hubspot.metadata import Property

_TYPES = {"number": Type.DECIMAL, "bool": Type.BOOLEAN, "date": Type.DATE, "datetime": Type.TIMESTAMP}
_FIXED_NAMES = {column.name for column in FIXED}
_DIGEST = 8
ANY_LENGTH = 1000


def column_type(definition: Property, bigint: bool = False) -> Type:
    name = definition.name
    own = definition.hubspot_defined or name.startswith("hs_")
    is_id = (own and name.endswith("_id")) or name == "associatedcompanyid"
    if definition.type == "number" and (bigint or is_id):
        return Type.BIGINT
    return _TYPES.get(definition.type, Type.TEXT)


def fitting_name(name: str, longest: int, taken: Container[str] = (), *, plain: bool = False) -> str:
    """The name itself where it can serve, or else a substitute that is the same on every run.

    `taken` holds names in lower case, since some databases cannot tell cases apart.
    """
    candidate, seed = name, name
    while (
        not (candidate and candidate.isprintable())
        or (plain and not re.fullmatch("[a-z0-9][a-z0-9_]*", candidate))
        or len(candidate.encode()) > longest
        or candidate.lower() in taken
        or candidate.lower() in _FIXED_NAMES
    ):
        seed = hashlib.sha256(seed.encode()).hexdigest()
        stem = re.sub("[^a-z0-9_]", "_", name.lower())[: longest - _DIGEST - 1]
        candidate = f"{stem}_{seed[:_DIGEST]}"
        if plain:
            candidate = candidate.lstrip("_")
    return candidate


def columns_for(definitions: Iterable[Property], bigint: Container[str] = ()) -> list[Column]:
    """Columns for a table that has no past, and no limit on names."""
    columns: dict[str, Column] = {}
    for definition in definitions:
        name = fitting_name(definition.name, ANY_LENGTH, columns)
        columns[name.lower()] = Column(name, column_type(definition, definition.name in bigint), definition)
    return list(columns.values())


def object_table(name: str, columns: Sequence[Column]) -> Table:
    return Table(name, (ID, *columns, CREATED_AT, UPDATED_AT, UNPARSED))
