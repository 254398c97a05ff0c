"""Takes values out of an object table. Each row that loses one is stamped, so that incremental models see it."""

from collections.abc import Collection, Mapping

import pyarrow as pa

from crmferry.catalog.cells import tuples
from crmferry.catalog.schema import ID, UNPARSED, Column, Table
from crmferry.catalog.values import read_unparsed, spell_unparsed
from crmferry.destinations.base import Filled, Purging
from crmferry.destinations.limits import parts
from crmferry.syncing.copy.store import Store


def purge(store: Store, name: str, columns: Mapping[str, Column]) -> None:
    """Empty these columns, which are given by property name, and drop their values from `_unparsed`."""
    if isinstance(store.destination, Purging):
        store.destination.purge(name, columns.values())
        return
    ids = _holders(store, name, columns.values())
    table = Table(name, (ID, *columns.values()))
    nulls = [pa.nulls(len(ids), column.type.arrow) for column in columns.values()]
    store.amend(table, pa.table([ids, *nulls], schema=table.arrow))
    purge_unparsed(store, name, columns.keys())


def purge_unparsed(store: Store, name: str, properties: Collection[str]) -> None:
    odd = store.migrated(Table(name, (ID, UNPARSED)))
    if UNPARSED in odd.columns and not isinstance(store.destination, Purging):
        cells = tuples(store.destination.read(odd, Filled([UNPARSED])))
        rows = odd.rows(
            (id_, spell_unparsed({key: text for key, text in texts.items() if key not in properties}))
            for id_, cell in cells
            if not (texts := read_unparsed(cell)).keys().isdisjoint(properties)
        )
        store.amend(odd, rows)


def stamp_holders(store: Store, name: str, column: Column) -> None:
    """Stamp the rows that have a value in a column that is about to be emptied."""
    if not isinstance(store.destination, Purging):
        store.amend(Table(name, (ID,)), pa.table({ID.name: _holders(store, name, [column])}))


def _holders(store: Store, name: str, columns: Collection[Column]) -> pa.Array:
    found = [
        store.destination.read(part.only([ID.name]), Filled(part.columns[1:]))
        for part in parts(Table(name, (ID, *columns)))
    ]
    return pa.concat_tables(found)[ID.name].unique()
