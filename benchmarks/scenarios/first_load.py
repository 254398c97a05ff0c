"""The first load of an account's contacts into DuckDB."""

from collections.abc import Iterator
from importlib.util import find_spec

from benchmarks.harness.bench import Bench
from benchmarks.harness.hubspot import HubSpot, Run, least_seconds, serve
from benchmarks.harness.peers import PEERS
from benchmarks.harness.product import expect_copy, sync
from benchmarks.harness.report import Figure, Target
from benchmarks.scenarios import warehouse


def throughput(bench: Bench) -> Iterator[Figure]:
    """First load of 100,000 contacts"""
    contacts = bench.scaled(100_000)
    with serve(contacts) as hubspot:
        run = _load(bench, hubspot)
    yield Figure("Records a second", contacts / run.usage.seconds, target=Target("at least", 2200))
    yield Figure("Calls refused with 429", run.refusals, target=Target("at most", 0))
    yield Figure("Least time that the limits allow", least_seconds(contacts), "s")
    yield from run.figures("crmferry")


def beside_peers(bench: Bench) -> Iterator[Figure]:
    """First load of 50,000 contacts, beside the peers"""
    contacts = bench.scaled(50_000)
    with serve(contacts) as hubspot:
        ours = {"crmferry": (_load(bench, hubspot), 6.0)}
        if find_spec("dlt"):
            ours["crmferry through dlt"] = warehouse.load(bench, hubspot), 3.0
        # The peers only pass cursors back, so these cost them nothing.
        hubspot.sandbox.switches.opaque_cursors = True
        ours["crmferry with opaque cursors"] = _load(bench, hubspot), 2.5
        theirs = {str(peer): peer.load_contacts(hubspot, bench.folder()) for peer in PEERS}
    fastest = min(run.usage.seconds for run in theirs.values())
    for who, (run, target) in ours.items():
        yield Figure(
            f"{who}, beside the fastest peer",
            fastest / run.usage.seconds,
            "times",
            Target("at least", target),
        )
    for who, run in ({who: run for who, (run, _) in ours.items()} | theirs).items():
        yield Figure(f"{who}: records a second", contacts / run.usage.seconds)
        yield from run.figures(who)
        yield Figure(f"{who}: calls refused with 429", run.refusals)


def _load(bench: Bench, hubspot: HubSpot) -> Run:
    file = bench.folder() / "hubspot.duckdb"
    run = sync(hubspot, file)
    expect_copy(hubspot, file)
    return run
