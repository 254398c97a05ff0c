"""Edits `_unparsed` as a warehouse holds it, since the ledger has no values."""

from collections.abc import Collection, Iterator

import pyarrow as pa

from crmferry.catalog.cells import tuples
from crmferry.catalog.columns import fitting_name
from crmferry.catalog.schema import ID, UNPARSED, Table
from crmferry.catalog.values import read_unparsed, spell_unparsed
from crmferry.destinations.warehouse.store import Store


class OddValues:
    """Those of some columns, by record, apart from the record's others."""

    def __init__(self, store: Store, table: Table, columns: Collection[str], longest_name: int) -> None:
        names = {*table.by_name, *columns}

        def is_chosen(property_name: str) -> bool:
            substitute = fitting_name(property_name, longest_name, {property_name.lower()}, plain=True)
            return (substitute if substitute in names else property_name) in columns

        self._split: dict[int, tuple[dict[str, str], dict[str, str]]] = {}
        for id_, cell in tuples(store.select(Table(table.name, (ID, UNPARSED)), filled=[UNPARSED.name])):
            texts = read_unparsed(cell)
            if chosen := {name: texts.pop(name) for name in list(texts) if is_chosen(name)}:
                self._split[id_] = chosen, texts

    def without_them(self) -> Iterator[tuple[int, str | None]]:
        return ((id_, spell_unparsed(others)) for id_, (_, others) in self._split.items())

    def added_to(self, rows: pa.Table) -> pa.Table:
        cells = [
            spell_unparsed(self._split[id_][0] | read_unparsed(cell)) if id_ in self._split else cell
            for id_, cell in tuples(rows.select([ID.name, UNPARSED.name]))
        ]
        at = rows.schema.get_field_index(UNPARSED.name)
        return rows.set_column(at, UNPARSED.name, pa.array(cells, pa.string()))
