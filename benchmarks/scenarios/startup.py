"""How soon the command answers."""

from collections.abc import Iterator
from statistics import median

from benchmarks.harness.bench import Bench
from benchmarks.harness.process import measure
from benchmarks.harness.product import CRMFERRY
from benchmarks.harness.report import Figure, Target, expect

RUNS = 9


def help_text(bench: Bench) -> Iterator[Figure]:
    """`crmferry --help`"""

    def seconds() -> float:
        usage = measure([*CRMFERRY, "--help"], bench.folder())
        expect("The help names sync", "sync" in usage.stdout.read_text(), True)
        return usage.seconds

    seconds()  # the first run may have to compile bytecode
    yield Figure(f"Median of {RUNS} runs", median(seconds() for _ in range(RUNS)), "s", Target("under", 0.3))
