"""The first load of an account's contacts into DuckDB."""

from collections.abc import Iterator

from benchmarks.harness.bench import Bench
from benchmarks.harness.hubspot import HubSpot, Run, least_seconds, serve
from benchmarks.harness.peers import PEERS
from benchmarks.harness.product import expect_copy, sync
from benchmarks.harness.report import Figure, Target
from crmferry.sandbox import Switches


def throughput(bench: Bench) -> Iterator[Figure]:
    """First load of 100,000 contacts"""
    contacts = bench.scaled(100_000)
    with serve(contacts) as hubspot:
        run = _load(bench, hubspot)
    yield Figure("Records a second", contacts / run.usage.seconds, target=Target("at least", 2200))
    yield Figure("Calls refused with 429", run.refusals, target=Target("at most", 0))
    yield Figure("Least time that the limits allow", least_seconds(contacts), "s")
    yield from run.figures("crmferry")


def memory(bench: Bench) -> Iterator[Figure]:
    """Peak memory of a first load, at 20,000 and 200,000 contacts"""
    for contacts in map(bench.scaled, (20_000, 200_000)):
        with serve(contacts) as hubspot:
            usage = _load(bench, hubspot).usage
        yield Figure(f"{contacts:,} contacts: peak memory", usage.peak_mb, "MB", Target("under", 1000))
        yield Figure(f"{contacts:,} contacts: time", usage.seconds, "s")


def beside_peers(bench: Bench) -> Iterator[Figure]:
    """First load of 50,000 contacts, beside the peers"""
    return _race(bench, Switches(), Target("at least", 6))


def beside_peers_opaque(bench: Bench) -> Iterator[Figure]:
    """First load of 50,000 contacts with opaque cursors, beside the peers"""
    return _race(bench, Switches(opaque_cursors=True), Target("at least", 2.5))


def _race(bench: Bench, switches: Switches, target: Target) -> Iterator[Figure]:
    contacts = bench.scaled(50_000)
    with serve(contacts, switches=switches) as hubspot:
        ours = _load(bench, hubspot)
        theirs = {str(peer): peer.load_contacts(hubspot, bench.folder()) for peer in PEERS}
    fastest = min(run.usage.seconds for run in theirs.values())
    yield Figure("Speed beside the fastest peer", fastest / ours.usage.seconds, "times", target)
    yield Figure("Least time that the limits allow", least_seconds(contacts), "s")
    for who, run in {"crmferry": ours, **theirs}.items():
        yield Figure(f"{who}: records a second", contacts / run.usage.seconds)
        yield from run.figures(who)
        yield Figure(f"{who}: calls refused with 429", run.refusals)


def _load(bench: Bench, hubspot: HubSpot) -> Run:
    file = bench.folder() / "hubspot.duckdb"
    run = sync(hubspot, file)
    expect_copy(hubspot, file)
    return run
