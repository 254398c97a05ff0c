"""What polling costs over a day. It runs on the tests' virtual clock, so the day takes minutes."""

from collections.abc import Iterator
from datetime import UTC, datetime
from random import Random

import crmferry
from benchmarks.harness.bench import Bench
from benchmarks.harness.report import Figure, Target, expect
from tests.support.world import DAY, HOUR, World

PROFESSIONAL_QUOTA = 625_000
EDITS_A_POLL = 5


class _Editing:
    def __init__(self, world: World) -> None:
        self.world, self.random, self.polls = world, Random(0), 0

    def __call__(self, event: crmferry.Event) -> None:
        if not isinstance(event, crmferry.Polled):
            return
        self.polls += 1
        for id_ in self.random.sample(self.world.account.ids("contacts"), EDITS_A_POLL):
            self.world.account.update("contacts", id_, {"city": f"Poll {self.polls}"})


def polling(bench: Bench) -> Iterator[Figure]:
    """A day of 5-minute polls of all tables, about 100,000 records, with 5 edits between polls"""
    world = World(bench.folder(), contacts=bench.scaled(88_000), latency=0.25, keep_calls=False)
    editing = _Editing(world)
    with world.active():
        world.sync()
        loaded = world.sandbox.call_count
        with world.cut_short(stop_after=DAY):
            world.sync(every="5m", on_progress=editing)
        tables = crmferry.status(world.destination).tables
    expect("Every poll was made", editing.polls >= DAY // 300 - 1, True)
    now = datetime.fromtimestamp(world.clock(), UTC)
    oldest = max((now - (table.oldest_sweep or now)).total_seconds() for table in tables.values())
    records = sum(len(world.account.ids(name)) for name in world.account.readable_types())
    share = 100 * (world.sandbox.call_count - loaded) / PROFESSIONAL_QUOTA
    yield Figure("Records", records)
    yield Figure("Share of the daily quota", share, "%", Target("under", 15))
    yield Figure("Oldest sweep at the end", oldest / HOUR, "h", Target("under", 24))
