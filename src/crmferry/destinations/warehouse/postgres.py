"""Postgres queues readers behind a schema change that waits for its lock, so none is left to wait."""

from collections.abc import Sequence

import pyarrow as pa
from dlt.destinations.exceptions import DatabaseException

from crmferry.catalog.schema import Column, Table
from crmferry.destinations.postgres import retyping
from crmferry.destinations.warehouse.loading import Load
from crmferry.destinations.warehouse.sql import SqlStore

# The first lock shuts out no reader, and waits long enough for autovacuum to give way.
_LOCKING = (
    "SET LOCAL lock_timeout = '2s'; LOCK {table} IN SHARE UPDATE EXCLUSIVE MODE; "
    "SET LOCAL lock_timeout = '250ms'; LOCK {table}"
)
# The trial shows whether the retype is quick enough. The real one cannot be put off, so it has no limit.
_QUICK = "SET LOCAL statement_timeout = '500ms'"
_HOLDERS = """
    SELECT DISTINCT pid FROM pg_locks WHERE granted AND relation = %s::regclass AND pid <> pg_backend_pid()
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database()) ORDER BY 1 LIMIT 3
"""


class PostgresStore(SqlStore):
    def _locking(self, name: str) -> str:
        return _LOCKING.format(table=self._table(name))

    def holders(self, name: str) -> list[str]:
        if name not in self.tables():
            return []
        try:
            self._run(self._locking(name))
        except DatabaseException:
            return [f"process {pid}" for (pid,) in self._run(_HOLDERS, self._table(name))]
        return []

    def _retyping(self, name: str, column: Column, *, trial: bool = False) -> str:
        statements, _ = retyping.plan(
            self._run, self._table(name), column.name, self._column(column.name), self._type(name, column)
        )
        return "; ".join([self._locking(name), *([_QUICK] if trial else []), *statements])

    def write(self, loads: Sequence[Load], deletes: Sequence[tuple[Table, pa.Table]] = ()) -> None:
        """dlt would add the columns too, but would wait for its lock for as long as it takes."""
        there = self.tables()
        for table in (load.table for load in loads if load.table.name in there):
            if additions := ", ".join(
                f"ADD COLUMN {self._column(each.name)} {self._type(table.name, each)}"
                for each in table.columns
                if each.name not in there[table.name]
            ):
                self._run(f"{self._locking(table.name)}; ALTER TABLE {self._table(table.name)} {additions}")
        super().write(loads, deletes)
