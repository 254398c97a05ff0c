"""A schema in the throwaway Postgres server."""

import secrets

import psycopg
from psycopg.rows import dict_row

from tests.support.places import Place


class Postgres(Place):
    holds_nul = False

    def __init__(self, world, request):
        super().__init__(world, request)
        self.url = world.destination = request.getfixturevalue("postgres_url")
        self.schema = world.schema = f"copy_{secrets.token_hex(4)}"
        self._connection = None
        request.addfinalizer(self.disconnect)

    def connect(self):
        options = f"-c search_path={self.schema} -c DateStyle=ISO -c TimeZone=UTC"
        return psycopg.connect(self.url, autocommit=True, options=options, client_encoding="utf8")

    def disconnect(self):
        if self._connection:
            self._connection.close()
        self._connection = None

    def _execute(self, sql, **options):
        self._connection = self._connection or self.connect()
        cursor = self._connection.cursor(**options).execute(sql, prepare=False)
        return cursor.fetchall() if cursor.description else []

    def sql(self, sql):
        """Run statements as the copy's owner. Gives the first one's rows."""
        return self._execute(sql)

    def stored(self, table):
        return self._execute(f'TABLE "{table}" ORDER BY 1', row_factory=dict_row)

    def tables(self):
        return {
            name
            for (name,) in self.sql(f"SELECT tablename FROM pg_tables WHERE schemaname = '{self.schema}'")
        }
