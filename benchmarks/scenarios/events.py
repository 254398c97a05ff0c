"""Change events, and property history."""

from collections.abc import Iterator
from dataclasses import replace

from benchmarks.harness.bench import Bench
from benchmarks.harness.hubspot import GENERAL, least_seconds, serve
from benchmarks.harness.product import expect_contacts, expect_copy, query, sync
from benchmarks.harness.report import Figure, Target, expect

KEY = b'"key":{"id":'


def beside_duckdb(bench: Bench) -> Iterator[Figure]:
    """First load of 100,000 contacts as change events, beside DuckDB"""
    with serve(bench.scaled(100_000)) as hubspot:
        file, stream = bench.folder() / "hubspot.duckdb", bench.folder() / "changes.jsonl"
        duck, events = sync(hubspot, file), sync(hubspot, stream)
        expect_copy(hubspot, file)
        with stream.open("rb") as lines:
            keys = (line[:100].partition(KEY)[2].partition(b"}")[0] for line in lines)
            expect_contacts(hubspot, "The events", map(int, filter(None, keys)))
    yield Figure(
        "Time beside DuckDB's", events.usage.seconds / duck.usage.seconds, "times", Target("at most", 1.15)
    )
    yield Figure("Peak memory", events.usage.peak_mb, "MB", Target("under", 1000))
    yield from (*duck.figures("DuckDB"), *events.figures("Events"))


def history(bench: Bench) -> Iterator[Figure]:
    """First load of the stage history of 50,000 deals"""
    deals, file = bench.scaled(50_000), bench.folder() / "hubspot.duckdb"
    with serve(0, counts={"deals": deals}, others=False) as hubspot:
        run = sync(hubspot, file, "--history", "deals.dealstage", tables="property_history")
        changes = sum(
            len(hubspot.account.history("deals", id_, "dealstage")) for id_ in hubspot.account.ids("deals")
        )
    expect("Changes", query(file, "SELECT count(*) FROM property_history"), [(changes,)])
    least = least_seconds(deals, (replace(GENERAL, page=50),))
    yield Figure(
        "Time beside the least that the limits allow",
        run.usage.seconds / least,
        "times",
        Target("at most", 1.35),
    )
    yield Figure("Least time that the limits allow", least, "s")
    yield from run.figures("crmferry")
