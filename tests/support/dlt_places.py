"""dlt's destinations that run on this machine, looked into with their own drivers and not through dlt."""

import secrets
import shutil
from datetime import UTC, datetime

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.places import Place


class _Warehouse(Place):
    slow = True

    def __init__(self, world, request, name, variable, value):
        super().__init__(world, request)
        self.dataset = f"hubspot_{secrets.token_hex(4)}"
        world.destination, world.schema = f"dlt:{name}", self.dataset
        request.getfixturevalue("monkeypatch").setenv(f"DESTINATION__{variable}", str(value))


class _Sql(_Warehouse):
    def execute(self, statement):
        """Gives the rows of a query, as dicts."""
        raise NotImplementedError

    def name(self, table):
        return f"{self.dataset}.{table}"

    def stored(self, table):
        return self.execute(f"SELECT * FROM {self.name(table)}")

    def add_own_column(self, table, name, value):
        self.execute(f"ALTER TABLE {self.name(table)} ADD COLUMN {name} integer")
        self.execute(f"UPDATE {self.name(table)} SET {name} = {value}")

    def drop_column(self, table, name):
        self.execute(f"ALTER TABLE {self.name(table)} DROP COLUMN {name}")

    def tables(self):
        query = (
            f"SELECT table_name AS name FROM information_schema.tables WHERE table_schema = '{self.dataset}'"
        )
        return {row["name"] for row in self.execute(query)}

    def delete(self, table, condition):
        self.execute(f"DELETE FROM {self.name(table)} WHERE {condition}")

    def drop(self, table):
        self.execute(f"DROP TABLE {self.name(table)}")

    def drop_dataset(self):
        self.execute(f"DROP SCHEMA {self.dataset} CASCADE")

    def make_own(self, table):
        """One row, in a table that has the key and the stamp of crmferry's."""
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {self.dataset}")
        self.execute(f"CREATE TABLE {self.dataset}.{table} AS SELECT 1 AS id, 2 AS _synced_at")


class DuckDB(_Sql):
    def __init__(self, world, request):
        self.file = world.folder / "warehouse.duckdb"
        super().__init__(world, request, "duckdb", "DUCKDB__CREDENTIALS", self.file)

    def execute(self, statement):
        with duckdb.connect(self.file) as connection:
            rows = connection.sql(statement)
            return [] if rows is None else rows.to_arrow_table().to_pylist()


class Postgres(_Sql):
    holds_nul = False

    def __init__(self, world, request):
        self.url = request.getfixturevalue("postgres_url")
        super().__init__(world, request, "postgres", "POSTGRES__CREDENTIALS", self.url)

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url, row_factory=psycopg.rows.dict_row) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []


class MariaDB(_Sql):
    def __init__(self, world, request):
        self.url = request.getfixturevalue("mariadb_url")
        super().__init__(world, request, "mysql", "SQLALCHEMY__CREDENTIALS", self.url)

    def execute(self, statement):
        import sqlalchemy

        with sqlalchemy.create_engine(self.url, poolclass=sqlalchemy.NullPool).begin() as connection:
            result = connection.exec_driver_sql(statement)
            rows = result.mappings().all() if result.returns_rows else []
        # Its times have no zone, and are in UTC.
        return [
            {k: v.replace(tzinfo=UTC) if isinstance(v, datetime) else v for k, v in row.items()}
            for row in rows
        ]

    def drop_dataset(self):
        self.execute(f"DROP SCHEMA {self.dataset}")


class ClickHouse(_Sql):
    def __init__(self, world, request):
        self._client = request.getfixturevalue("clickhouse")
        url = "clickhouse://default:unused@127.0.0.1:9/home?secure=0"
        super().__init__(world, request, "clickhouse", "CLICKHOUSE__CREDENTIALS", url)

    def name(self, table):
        return f"{self.dataset}___{table}"

    def execute(self, statement):
        if statement.startswith("SELECT"):
            return self._client.query_arrow(statement, use_strings=True).to_pylist()
        self._client.command(statement)
        return []

    def tables(self):
        rows = self.execute(f"SELECT name FROM system.tables WHERE startsWith(name, '{self.name('')}')")
        return {row["name"].removeprefix(self.name("")) for row in rows}

    def add_own_column(self, table, name, value):
        self.execute(f"ALTER TABLE {self.name(table)} ADD COLUMN {name} Nullable(Int32)")
        self.execute(
            f"ALTER TABLE {self.name(table)} UPDATE {name} = {value} WHERE 1 SETTINGS mutations_sync = 1"
        )

    def drop_dataset(self):
        for table in self.tables():
            self.drop(table)


def _unpacked(file):
    from pyiceberg.avro.file import AvroFile
    from pyiceberg.io.pyarrow import PyArrowFileIO

    if file.suffix == ".avro":
        with AvroFile(PyArrowFileIO().new_input(str(file))) as records:
            return list(records)
    return pq.read_table(file).to_pylist() if file.suffix == ".parquet" else file.read_bytes()


class _Lake(_Warehouse):
    def __init__(self, world, request):
        name = type(self).__name__.lower()
        super().__init__(world, request, name, "FILESYSTEM__BUCKET_URL", world.folder / "lake")
        self.folder = world.folder / "lake" / self.dataset
        # dlt's loader idles for a second in each load to a folder, which would be most of the tests' time.
        brief = property(lambda _: 0.02, lambda *_: None)
        patch = request.getfixturevalue("monkeypatch").setattr
        patch("dlt.load.load.Load._run_loop_sleep_duration", brief, raising=False)

    def delete(self, table, condition):
        self._table(table).delete(condition)

    def drop(self, table):
        shutil.rmtree(self.folder / table)

    def drop_dataset(self):
        shutil.rmtree(self.folder)

    def stored(self, table):
        return self._arrow(table).to_pylist()

    def remains(self):
        """What all of its files hold, whether or not a table's current version uses them."""
        return "".join(str(_unpacked(file)) for file in self.folder.rglob("*") if file.is_file())

    def _with_column(self, table, name, value):
        rows = self._arrow(table)
        return rows.append_column(name, pa.repeat(value, rows.num_rows))


class Delta(_Lake):
    def _table(self, name):
        from deltalake import DeltaTable

        return DeltaTable(self.folder / name)

    def _arrow(self, table):
        return self._table(table).to_pyarrow_dataset().to_table()

    def _overwrite(self, table, rows):
        from deltalake import write_deltalake

        write_deltalake(self.folder / table, rows, mode="overwrite", schema_mode="overwrite")

    def tables(self):
        return {log.parent.name for log in self.folder.glob("*/_delta_log/") if any(log.iterdir())}

    def add_own_column(self, table, name, value):
        self._overwrite(table, self._with_column(table, name, value))

    def make_own(self, table):
        self._overwrite(table, pa.table({"id": [1], "_synced_at": [2]}))


class Iceberg(_Lake):
    def _table(self, name):
        from pyiceberg.catalog.memory import InMemoryCatalog

        catalog = InMemoryCatalog("test", warehouse=self.folder.as_uri())
        catalog.create_namespace("copy")
        latest = max((self.folder / name / "metadata").glob("*.metadata.json"))
        return catalog.register_table(f"copy.{name}", latest.as_uri())

    def _arrow(self, table):
        return self._table(table).scan().to_arrow()

    def tables(self):
        return {file.parents[1].name for file in self.folder.glob("*/metadata/*.metadata.json")}

    def add_own_column(self, table, name, value):
        rows, stored = self._with_column(table, name, value), self._table(table)
        with stored.update_schema() as update:
            update.union_by_name(rows.schema)
        stored.overwrite(rows)
