"""--query on a real Postgres server."""

import sys
from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import urlsplit

import psycopg
import pytest

from crmferry.errors import UsageError
from crmferry.options.push import PushOptions
from crmferry.pushing import sources


def read(url, query, parameter=(), **options):
    with sources.open_source(
        PushOptions("contacts", url, query=query, parameter=parameter, **options), bool
    ) as source:
        return source.name, source.headers, [row.cells for row in source.rows()]


def test_rows_keep_their_types(postgres_url):
    moment = datetime(2026, 3, 4, tzinfo=UTC)
    query = """SELECT n, 1.50 AS amount, ARRAY['a', 'b'] AS tags, $1::timestamptz AS seen
               FROM generate_series(1, 5000) AS n WHERE n > $2 AND 'x' LIKE '%';"""
    name, headers, rows = read(postgres_url, query, [moment, 10], limit=3000)
    assert headers == ["n", "amount", "tags", "seen"]
    assert (rows[0], len(rows)) == ([11, Decimal("1.50"), "a;b", moment], 3000)
    assert urlsplit(postgres_url).password not in name


def test_a_query_cannot_write_even_after_a_restart(postgres_server, postgres_url):
    with psycopg.connect(postgres_url) as connection:
        connection.execute("CREATE SEQUENCE s; CREATE TABLE t AS SELECT 1 AS n")
    postgres_server.restart()
    for query in ("SELECT nextval('s')", "DELETE FROM t RETURNING n", "SELECT 1; COMMIT; DELETE FROM t"):
        with pytest.raises(UsageError, match="--query failed"):
            read(postgres_url, query)
    assert read(postgres_url, "TABLE t")[2] == [[1]]


@pytest.mark.parametrize("wrong", ["hunter2", "x@hunter2", "x/hunter2", "%hunter2"])
def test_the_password_is_never_shown(postgres_server, wrong):
    with pytest.raises(UsageError, match="URL") as caught:
        read(f"postgresql://ada:{wrong}@127.0.0.1:{postgres_server.port}/crm", "SELECT 1")
    assert "hunter2" not in str(caught.value)


def test_a_missing_driver_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "crmferry.pushing.sources.postgres", raising=False)
    monkeypatch.delattr(sources, "postgres", raising=False)
    with pytest.raises(UsageError, match=r'pip install "crmferry\[postgres\]"'):
        read("postgresql://127.0.0.1:9/crm", "SELECT 1")
