"""Takes values out of a table. Each row that loses one is stamped, so that incremental models see it."""

from collections.abc import Collection, Mapping, Sized

import pyarrow as pa

from crmferry import tasks
from crmferry.catalog.cells import tuples
from crmferry.catalog.schema import ID, UNPARSED, Column, Table
from crmferry.catalog.tables import ENGAGEMENTS, PROPERTY_HISTORY
from crmferry.catalog.values import read_unparsed, spell_unparsed
from crmferry.destinations.base import Among, Filled
from crmferry.destinations.ledger.base import Ledger
from crmferry.destinations.parts import parts
from crmferry.hubspot.types import ObjectType
from crmferry.reading.feeds import engagement_sources, label_of
from crmferry.syncing.copy.store import Store

_ENGAGEMENTS_AT_ONCE = 2000


def purge(store: Store, name: str, columns: Mapping[str, Column]) -> None:
    """Empty these columns, which are given by property name, and drop their values from `_unparsed`."""
    if isinstance(store.destination, Ledger):
        store.destination.purge(name, columns.values())
        return
    ids = _holders(store, name, columns.values())
    table = Table(name, (ID, *columns.values()))
    nulls = [pa.nulls(len(ids), column.type.arrow) for column in columns.values()]
    store.amend(table, pa.table([ids, *nulls], schema=table.arrow))
    purge_unparsed(store, name, columns.keys())


def purge_unparsed(store: Store, name: str, properties: Collection[str]) -> None:
    odd = store.migrated(Table(name, (ID, UNPARSED)))
    if UNPARSED in odd.columns and not isinstance(store.destination, Ledger):
        cells = tuples(store.destination.read(odd, Filled([UNPARSED])))
        rows = odd.rows(
            (id_, spell_unparsed({key: text for key, text in texts.items() if key not in properties}))
            for id_, cell in cells
            if not (texts := read_unparsed(cell)).keys().isdisjoint(properties)
        )
        store.amend(odd, rows)


def purge_history(store: Store, object_type: ObjectType, properties: Collection[str]) -> Sized:
    """Gives the keys of the rows that it removed."""
    owner, name = (PROPERTY_HISTORY.by_name[column] for column in ("table_name", "property"))
    removed: Sized = store.remove(
        PROPERTY_HISTORY, Among(owner, [object_type.table]), Among(name, properties)
    )
    return removed


def purge_engagements(store: Store, object_type: ObjectType, properties: Collection[str]) -> Sized:
    """Empty the cells that may have come from these properties. Gives the records whose rows changed."""
    table, sources = store.migrated(ENGAGEMENTS), engagement_sources(object_type)
    columns = [each for each in table.columns if any(name in properties for name in sources.get(each, ()))]
    own = Among(table.by_name["type"], [label_of(ENGAGEMENTS, object_type)])
    ids: list[int] = store.destination.read(table.only([ID.name]), own, Filled(columns))[ID.name].to_pylist()
    kept = table.only(each.name for each in table.columns if each not in columns)
    for some in tasks.chunks(ids, _ENGAGEMENTS_AT_ONCE):
        rows = store.destination.read(kept, own, Among(ID, some))
        for column in columns:
            rows = rows.append_column(column.name, pa.nulls(rows.num_rows, column.type.arrow))
        store.write(table, rows)
    return ids


def stamp_holders(store: Store, name: str, column: Column) -> None:
    """Stamp the rows that have a value in a column that is about to be emptied."""
    if not isinstance(store.destination, Ledger):
        store.amend(Table(name, (ID,)), pa.table({ID.name: _holders(store, name, [column])}))


def _holders(store: Store, name: str, columns: Collection[Column]) -> pa.Array:
    found = [
        store.destination.read(part.only([ID.name]), Filled(part.columns[1:]))
        for part in parts(Table(name, (ID, *columns)))
    ]
    return pa.concat_tables(found)[ID.name].unique()
