"""ClickHouse's own engine in this process (chDB), since no server of a recent version is packaged.

dlt and its two drivers run as they are, but for the network: their statements and files go straight to the engine.
"""

import io
import tempfile
from types import SimpleNamespace

import pytest


def _execute_on(engine, client, query, params=None, **_):
    from clickhouse_driver.errors import ServerException
    from clickhouse_driver.streams.native import BlockInputStream

    context = client.connection.context
    context.server_info = SimpleNamespace(used_revision=0, get_timezone=lambda: "UTC")
    if params is not None:
        query = client.substitute_params(query, params, context)
    try:
        answer = engine.query(query, "Native").bytes()
    except RuntimeError as error:
        code, _, message = str(error).removeprefix("Code: ").partition(". ")
        raise ServerException(message, int(code)) from None
    stream, rows, columns = _Reader(answer), [], []
    while stream.tell() < len(answer):
        block = BlockInputStream(stream, context).read()
        rows, columns = rows + block.get_rows(), block.columns_with_types
    return rows, columns


class _Reader(io.BytesIO):
    """What the driver asks of its socket."""

    def read_one(self):
        return self.read(1)[0]

    def read_strings(self, count, encoding=None):
        from clickhouse_driver.varint import read_varint

        texts = [self.read(read_varint(self)) for _ in range(count)]
        return tuple(text.decode(encoding) if encoding else text for text in texts)


@pytest.fixture(scope="session")
def clickhouse_folder():
    import chdb

    with (
        tempfile.TemporaryDirectory(prefix="crmferry-clickhouse-") as folder,
        chdb.connect(f"{folder}?send_crash_reports.enabled=0") as engine,  # it stops with its last connection
    ):
        engine.query("CREATE DATABASE home ENGINE = Atomic")
        yield folder


@pytest.fixture
def clickhouse(clickhouse_folder, monkeypatch):
    """Leads the drivers to the engine, and gives a client of its own."""
    import chdb
    import clickhouse_connect
    import clickhouse_driver

    connect = clickhouse_connect.create_client

    def client(**_):
        made = connect(interface="chdb", path=clickhouse_folder, database="home")
        insert = made.raw_insert
        # Only a server knows dlt's "auto", and Parquet needs none.
        made.raw_insert = lambda *arguments, **options: insert(*arguments, **options | {"compression": None})
        return made

    def execute(*arguments, **options):
        with chdb.connect(clickhouse_folder) as engine:
            return _execute_on(engine, *arguments, **options)

    monkeypatch.setattr(clickhouse_connect, "create_client", client)
    monkeypatch.setattr(clickhouse_driver.Client, "execute", execute)
    with client() as own:
        yield own
