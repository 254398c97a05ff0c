"""The first load of an account's contacts into a warehouse, with dlt's DuckDB standing in for one."""

from collections.abc import Iterator

from benchmarks.harness.bench import Bench
from benchmarks.harness.hubspot import HubSpot, Run, serve
from benchmarks.harness.product import CRMFERRY, expect_contacts, query
from benchmarks.harness.report import Figure, Target


def first_load(bench: Bench) -> Iterator[Figure]:
    """First load of 100,000 contacts through dlt"""
    contacts = bench.scaled(100_000)
    with serve(contacts) as hubspot:
        run = load(bench, hubspot)
    yield Figure("Records a second", contacts / run.usage.seconds, target=Target("at least", 950))
    yield from run.figures("crmferry with dlt's loader")


def load(bench: Bench, hubspot: HubSpot) -> Run:
    file = bench.folder() / "warehouse.duckdb"
    command = [*CRMFERRY, "sync", "dlt:duckdb", "--tables", "contacts"]
    run = hubspot.run(command, file.parent, {"DESTINATION__DUCKDB__CREDENTIALS": str(file)})
    expect_contacts(hubspot, "crmferry", (row[0] for row in query(file, "SELECT id FROM hubspot.contacts")))
    return run
