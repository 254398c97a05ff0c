"""ClickHouse, which updates no rows cheaply, and whose usual dates begin in 1970."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from crmferry.catalog.schema import Column, Table, Type
from crmferry.destinations.base import BOOKKEEPING
from crmferry.destinations.warehouse.loading import Load
from crmferry.destinations.warehouse.sql import SqlStore

_DRAFT = f"{BOOKKEEPING}draft"
_MERGED = f"{BOOKKEEPING}merged_"


class ClickHouseStore(SqlStore):
    def _columns(self) -> Sequence[Sequence[str]]:
        """It has no datasets, and dlt puts a prefix on its tables instead."""
        prefix = self._bare("_").removesuffix("_")
        query = "SELECT table, name FROM system.columns WHERE database = %s ORDER BY table, position"
        found = self._run(query, self._sql.database_name)
        return [(table.removeprefix(prefix), name) for table, name in found if table.startswith(prefix)]

    def _cell(self, column: Column) -> str:
        """The driver reads a time through a float, which loses the microseconds of a distant one."""
        name = self._column(column.name)
        return f"toUnixTimestamp64Micro({name})" if column.type == Type.TIMESTAMP else name

    def _is_listed(self, table: Table, listed: Table) -> str:
        """A DELETE can have no correlated subquery."""
        return (
            f"({self._list(table.key)}) IN (SELECT {self._list(listed.key)} FROM {self._table(listed.name)})"
        )

    def _recover(self) -> None:
        for name in self.tables():
            if name.startswith(_MERGED):
                self._replace_merged(name.removeprefix(_MERGED))
        super()._recover()

    def write(self, loads: Sequence[Load], deletes: Sequence[tuple[Table, pa.Table]] = ()) -> None:
        """Tables from crmferry 0.1.0 have the narrower type of date."""
        narrow = "SELECT table, name FROM system.columns WHERE database = %s AND type = 'Nullable(Date)'"
        found = set(map(tuple, self._run(narrow, self._sql.database_name)))
        for table in (load.table for load in loads):
            for name in (name for name in table.by_name if (self._bare(table.name), name) in found):
                self._run(
                    f"ALTER TABLE {self._table(table.name)} MODIFY COLUMN {self._column(name)} Nullable(Date32)"
                )
                with self._sql.with_staging_dataset():
                    self._drop([table.name])
        super().write(loads, deletes)

    def _bare(self, name: str) -> str:
        return str(self._sql.make_qualified_table_name_path(name, quote=False)[-1])

    def _update_from(self, table: Table, listed: Table) -> None:
        """The merged rows are made whole beside the table first, so that a crash cannot lose a cell."""
        held, draft, new = self._table(table.name), self._table(_DRAFT), self._table(listed.name)
        values = ", ".join(f"{theirs} AS {ours}" for ours, theirs in self._pairs(table, listed))
        self._run(f"CREATE OR REPLACE TABLE {draft} AS {held}")
        self._run(
            f"INSERT INTO {draft} SELECT old.* REPLACE ({values}) FROM {new} AS new "
            f"JOIN (SELECT * FROM {held} WHERE {self._is_listed(table, listed)}) AS old "
            f"ON ({self._list(listed.key)}) = ({', '.join(f'old.{self._column(name)}' for name in table.key)})"
        )
        self._run(f"RENAME TABLE {draft} TO {self._table(_MERGED + table.name)}")
        self._replace_merged(table.name)

    def _replace_merged(self, name: str) -> None:
        held, merged = self._table(name), self._table(_MERGED + name)
        query = "SELECT primary_key FROM system.tables WHERE database = %s AND name = %s"
        for (key,) in self._run(query, self._sql.database_name, self._bare(name)):
            self._run(f"DELETE FROM {held} WHERE ({key}) IN (SELECT {key} FROM {merged})")
            self._run(f"INSERT INTO {held} SELECT * FROM {merged}")
        self._drop([_MERGED + name])

    def clear(self, name: str, columns: Sequence[str]) -> None:
        self._recover()
        nulls = ", ".join(f"{self._column(column)} = NULL" for column in columns)
        self._run(
            f"ALTER TABLE {self._table(name)} UPDATE {nulls} WHERE {self._is_filled(columns)} "
            "SETTINGS mutations_sync = 2"
        )

    def drop(self, names: Collection[str]) -> None:
        super().drop([*names, *(_MERGED + name for name in names)])
