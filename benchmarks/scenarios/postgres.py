"""Postgres beside DuckDB, on a throwaway server that shares the machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import psycopg

from benchmarks.harness.bench import Bench
from benchmarks.harness.hubspot import HubSpot, Run, serve
from benchmarks.harness.product import CRMFERRY, expect_contacts, expect_copy, sync
from benchmarks.harness.report import BenchmarkError, Figure, Target, expect
from tests.support.postgres import PostgresServer, find_binaries

CONTACTS = 100_000
CHANGES = 200
EDITED = "Edited for the benchmark"


def beside_duckdb(bench: Bench) -> Iterator[Figure]:
    """First load of 100,000 contacts into Postgres and DuckDB, then 200 changes into Postgres"""
    contacts = bench.scaled(CONTACTS)
    # Each gets a sandbox of its own, so that neither inherits anything from the other's run.
    with serve(contacts) as hubspot:
        file = bench.folder() / "hubspot.duckdb"
        duckdb = sync(hubspot, file)
        expect_copy(hubspot, file)
        _edit(hubspot)
        same_changes = sync(hubspot, file, "--sweep", "off")
    with database() as url, serve(contacts) as hubspot:
        load = _sync(bench, hubspot, url)
        edited = _edit(hubspot)
        changes = _sync(bench, hubspot, url, "--sweep", "off")
        expect("Edited contacts", set(_ids(url, f"firstname = '{EDITED}'")), edited)
    yield Figure(
        "Time beside DuckDB's", load.usage.seconds / duckdb.usage.seconds, "times", Target("at most", 1.15)
    )
    yield Figure("Peak memory", load.usage.peak_mb, "MB", Target("under", 1000))
    yield Figure(f"{len(edited)} changes: time", changes.usage.seconds, "s", Target("under", 2.5))
    yield Figure(f"{len(edited)} changes: calls", changes.calls)
    yield Figure(f"{len(edited)} changes: DuckDB's time", same_changes.usage.seconds, "s")
    yield from load.figures("Postgres")
    yield from duckdb.figures("DuckDB")


@contextmanager
def database() -> Iterator[str]:
    binaries = find_binaries()
    if binaries is None:
        raise BenchmarkError("Postgres is not installed.")
    with TemporaryDirectory(prefix="crmferry-postgres-") as folder:
        server = PostgresServer(binaries, Path(folder))
        server.start()
        try:
            server.administer(
                "CREATE ROLE bench LOGIN PASSWORD 'bench'",
                "CREATE DATABASE bench OWNER bench",
                # The tests' server does without these, and a real one does not.
                "ALTER SYSTEM SET fsync = on",
                "ALTER SYSTEM SET full_page_writes = on",
                "SELECT pg_reload_conf()",
            )
            yield f"postgresql://bench:bench@127.0.0.1:{server.port}/bench"
        finally:
            server.stop()


def _edit(hubspot: HubSpot) -> set[int]:
    ids = hubspot.account.ids("contacts")
    edited = set(Random(0).sample(ids, min(CHANGES, len(ids))))
    for contact in edited:
        hubspot.account.update("contacts", contact, {"firstname": EDITED})
    return edited


def _sync(bench: Bench, hubspot: HubSpot, url: str, *flags: str) -> Run:
    run = hubspot.run([*CRMFERRY, "sync", url, "--tables", "contacts", *flags], bench.folder())
    expect_contacts(hubspot, "Postgres", _ids(url))
    return run


def _ids(url: str, condition: str = "true") -> list[int]:
    with psycopg.connect(url) as connection:
        return [id_ for (id_,) in connection.execute(f"SELECT id FROM hubspot.contacts WHERE {condition}")]
