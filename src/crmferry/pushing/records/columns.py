"""An object table's columns, as a push looks them up."""

from collections.abc import Iterable

from crmferry.catalog.account import Catalog
from crmferry.catalog.columns import columns_for
from crmferry.catalog.headers import Finder
from crmferry.catalog.schema import ID, Column
from crmferry.hubspot import records
from crmferry.hubspot.types import ObjectType


class Columns(dict[str, Column]):
    """By property name. The journal may name a property that has since been deleted, which passes for text."""

    def __init__(self, columns: Iterable[Column] = ()) -> None:
        super().__init__((column.property_name, column) for column in columns if column.source)

    def __missing__(self, name: str) -> Column:
        return Column(name)


async def finder_for(catalog: Catalog, object_type: ObjectType, *, sensitive: bool = False) -> Finder:
    definitions = await catalog.properties(object_type)
    if sensitive:
        definitions = definitions + await catalog.sensitive_properties(object_type)
    return Finder(object_type.table, [ID, *columns_for(definitions)])


def is_id(column: Column) -> bool:
    return column.name in (ID.name, records.ID)
