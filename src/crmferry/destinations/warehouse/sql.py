"""A warehouse that speaks SQL. No statement here holds a value, so none depends on a dialect's escapes."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from dlt.destinations.exceptions import DatabaseException, DatabaseUndefinedRelation

from crmferry.catalog.schema import Column, Table, Type
from crmferry.databases import duck
from crmferry.destinations.base import BOOKKEEPING
from crmferry.destinations.warehouse.kinds import WarehouseKind
from crmferry.destinations.warehouse.loading import Load, Loader
from crmferry.destinations.warehouse.store import KeyRange

_LISTS = (f"{BOOKKEEPING}gone_", f"{BOOKKEEPING}new_")
_GONE, _NEW = _LISTS


class SqlStore:
    def __init__(self, kind: WarehouseKind, loader: Loader, client: Any) -> None:
        self._kind = kind
        self._loader = loader
        self._client = client
        self._sql = client.sql_client

    def _table(self, name: str) -> str:
        return str(self._sql.make_qualified_table_name(name))

    def _column(self, name: str) -> str:
        return str(self._sql.escape_column_name(name))

    def _list(self, names: Iterable[str]) -> str:
        return ", ".join(map(self._column, names))

    def _run(self, statement: str, *arguments: object) -> Sequence[Sequence[Any]]:
        """With a connection of its own, since one that is kept would time out while HubSpot is read."""
        with self._sql:
            return self._sql.execute_sql(statement, *arguments) or ()

    def tables(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for table, column in self._columns():
            found[table.lower()].append(column.lower())
        return dict(found)

    def _columns(self) -> Sequence[Sequence[str]]:
        """Each column of the dataset, in order, as its table's name and its own."""
        if self._kind.destination == "duckdb" and not Path(self._client.config.credentials.database).exists():
            return []  # to connect would make the file
        if self._kind.destination == "sqlalchemy":
            return self._reflected_columns()
        view = self._kind.columns_view.format(dataset=self._sql.fully_qualified_dataset_name())
        try:
            return self._run(
                f"SELECT table_name, column_name FROM {view} WHERE table_schema = %s "
                "ORDER BY table_name, ordinal_position",
                self._sql.make_qualified_table_name_path(None, quote=False)[-1],
            )
        except DatabaseUndefinedRelation:  # BigQuery's view is part of the dataset
            return []

    def _reflected_columns(self) -> list[tuple[str, str]]:
        from sqlalchemy import inspect
        from sqlalchemy.engine import ObjectKind

        with self._sql:
            if not self._sql.has_dataset():
                return []
            inspector = inspect(self._sql.native_connection)
            found = inspector.get_multi_columns(self._sql.dataset_name, kind=ObjectKind.ANY)
        return [(table, column["name"]) for (_, table), columns in found.items() for column in columns]

    def count(self, names: Sequence[str]) -> dict[str, int]:
        counts = (f"SELECT {at}, COUNT(*) FROM {self._table(name)}" for at, name in enumerate(names))
        return {names[at]: int(count) for at, count in self._run(" UNION ALL ".join(counts))}

    def select(self, table: Table, between: KeyRange | None = None, filled: Sequence[str] = ()) -> pa.Table:
        query = f"SELECT {', '.join(map(self._cell, table.columns))} FROM {self._table(table.name)}"
        if between:
            query += f" WHERE {self._column(table.key[0])} BETWEEN {between[0]:d} AND {between[1]:d}"
        elif filled:
            query += f" WHERE {self._is_filled(filled)}"
        rows = self._arrow(query) if self._kind.destination == "duckdb" else self._gathered(query)
        # Cast, since a driver may give a boolean as a number, or a time without its zone.
        return rows.rename_columns(table.arrow.names).cast(table.arrow) if rows else table.arrow.empty_table()

    def _is_filled(self, columns: Sequence[str]) -> str:
        return " OR ".join(f"{self._column(column)} IS NOT NULL" for column in columns)

    def _arrow(self, query: str) -> pa.Table:
        """From DuckDB itself, which is ten times as fast as its rows."""
        with self._sql:
            return duck.quiet(self._sql.native_connection).sql(query).to_arrow_table()

    def _gathered(self, query: str) -> pa.Table:
        return pa.table(
            {str(at): pa.array(cells) for at, cells in enumerate(zip(*self._run(query), strict=True))}
        )

    def _cell(self, column: Column) -> str:
        name = self._column(column.name)
        return f"CAST({name} AS text)" if column.type == Type.JSON and self._kind.has_json else name

    def write(self, loads: Sequence[Load], deletes: Sequence[tuple[Table, pa.Table]] = ()) -> None:
        """Partial rows and the keys to remove travel in tables of their own.

        dlt would delete a row to replace it, and would leave a flag column in our tables to remove one.
        """
        updates = [
            (load, _list_of(load.table, f"{_NEW}{at}")) for at, load in enumerate(loads) if load.partial
        ]
        removals = [
            (table, _list_of(table.only(table.key), f"{_GONE}{at}"), keys)
            for at, (table, keys) in enumerate(deletes)
        ]
        package = [
            *(load for load in loads if not load.partial),
            *(Load(listed, _renamed(load.rows, listed), records=load.records) for load, listed in updates),
            *(Load(listed, [keys.rename_columns(listed.key)]) for _, listed, keys in removals),
        ]
        self._recover()
        self._forget_schema(staging=any(load.merge for load in package))
        self._loader.load(package)
        for load, listed in updates:
            self._merge(load.table, listed)
        for table, listed, _ in removals:
            self._run(f"DELETE FROM {self._table(table.name)} WHERE {self._is_listed(table, listed)}")
        self._drop([load.table.name for load in package if load.table.name.startswith(_LISTS)])

    def _recover(self) -> None:
        """Tidy up after a write that crashed."""
        self._drop([name for name in self.tables() if name.startswith(_LISTS)])

    def _merge(self, table: Table, listed: Table) -> None:
        if len(table.columns) > len(table.key):
            self._update_from(table, listed)
        self._run(
            f"INSERT INTO {self._table(table.name)} ({self._list(table.by_name)}) "
            f"SELECT {self._list(listed.by_name)} FROM {self._table(listed.name)} "
            f"WHERE NOT ({self._is_listed(listed, table)})"
        )

    def _update_from(self, table: Table, listed: Table) -> None:
        statement = self._kind.update
        if self._kind.destination == "sqlalchemy" and self._sql.dialect_name in ("mysql", "mariadb"):
            statement = "UPDATE {table}, {listed} SET {values} WHERE {same}"
        self._run(
            statement.format(
                table=self._table(table.name),
                listed=self._table(listed.name),
                values=", ".join(f"{ours} = {theirs}" for ours, theirs in self._pairs(table, listed)),
                same=self._same_key(table, listed),
            )
        )

    def _pairs(self, table: Table, listed: Table) -> list[tuple[str, str]]:
        """The columns outside the key, each with its counterpart."""
        pairs = zip(table.by_name, listed.by_name, strict=True)
        return [(self._column(ours), self._column(theirs)) for ours, theirs in pairs if ours not in table.key]

    def _same_key(self, table: Table, listed: Table) -> str:
        pairs = zip(table.key, listed.key, strict=True)
        return " AND ".join(f"{self._column(ours)} = {self._column(theirs)}" for ours, theirs in pairs)

    def _is_listed(self, table: Table, listed: Table) -> str:
        return f"EXISTS (SELECT 1 FROM {self._table(listed.name)} WHERE {self._same_key(table, listed)})"

    def clear(self, name: str, columns: Sequence[str]) -> None:
        nulls = ", ".join(f"{self._column(column)} = NULL" for column in columns)
        self._run(f"UPDATE {self._table(name)} SET {nulls} WHERE {self._is_filled(columns)}")

    def obstacle(self, name: str, column: Column) -> str | None:
        if self._kind.rolls_back:
            statement = self._retyping(name, column, trial=True)
            with self._sql:  # to close the connection rolls it back
                self._sql.execute_sql("BEGIN")
                try:
                    self._sql.execute_sql(statement)
                except DatabaseException as error:
                    return " ".join(str(error).split()).rstrip(".!")
        return None

    def retype(self, name: str, column: Column) -> None:
        with self._sql.with_staging_dataset():
            self._drop([name])
        self._run(self._retyping(name, column))

    def _retyping(self, name: str, column: Column, *, trial: bool = False) -> str:
        type_ = self._type(name, column)
        return self._kind.retype.format(table=self._table(name), column=self._column(column.name), type=type_)

    def _type(self, name: str, column: Column) -> str:
        schema = self._loader.column_schema(column)
        return str(self._client.type_mapper.to_destination_type(schema, {"name": name}))

    def _forget_schema(self, *, staging: bool) -> None:
        """dlt makes no table or column for a schema that it has seen before, even if they have been dropped since."""
        schema = self._client.schema
        for dataset in (self._sql.dataset_name, self._sql.staging_dataset_name)[: 1 + staging]:
            with self._sql.with_alternative_dataset_name(dataset):
                versions = self._table(schema.version_table_name)
            with contextlib.suppress(DatabaseUndefinedRelation):
                self._run(f"DELETE FROM {versions} WHERE {self._column('schema_name')} = '{schema.name}'")

    def drop_history(self, name: str) -> None:
        """A server's time travel runs out by itself."""

    def prune(self, table: Table, below: int) -> None:
        self._run(f"DELETE FROM {self._table(table.name)} WHERE {self._column(table.key[0])} < {below:d}")

    def drop(self, names: Collection[str]) -> None:
        self._drop(names)
        with self._sql.with_staging_dataset():
            self._drop(names)

    def _drop(self, names: Collection[str]) -> None:
        if names:
            with self._sql:
                if self._sql.has_dataset():
                    self._sql.drop_tables(*names)


def _list_of(table: Table, name: str) -> Table:
    """Its columns are named apart from the table's, so that a statement needs no alias, which not all allow."""
    names = {column: f"_listed_{at}" for at, column in enumerate(table.by_name)}
    columns = tuple(replace(column, name=names[column.name]) for column in table.columns)
    return Table(name, columns, tuple(names[column] for column in table.key))


def _renamed(batches: Iterable[pa.Table], listed: Table) -> Iterator[pa.Table]:
    return (rows.rename_columns(listed.arrow.names) for rows in batches)
