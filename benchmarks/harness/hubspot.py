"""The pretend HubSpot that everything is measured against, and what its limits allow."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from heapq import merge
from itertools import count
from pathlib import Path
from typing import Any

from crmferry.sandbox import Sandbox

from .process import Command, Usage, measure
from .report import Figure

LATENCY = 0.25
PROPERTIES = 400


@dataclass(frozen=True, slots=True)
class Budget:
    """One of the Professional tier's rolling windows, and the most records that a call gives."""

    calls: int
    seconds: int
    page: int


GENERAL = Budget(calls=190, seconds=10, page=100)
SEARCH = Budget(calls=5, seconds=1, page=200)


def least_seconds(records: int, budgets: tuple[Budget, ...] = (GENERAL, SEARCH)) -> float:
    """No client is faster: this one spends each window in full the moment that it opens."""

    def bursts(budget: Budget) -> Iterator[tuple[int, int]]:
        return ((at, budget.calls * budget.page) for at in count(0, budget.seconds))

    schedule, at = merge(*map(bursts, budgets)), 0
    while records > 0:
        at, read = next(schedule)
        records -= read
    return at + LATENCY


@dataclass(frozen=True, slots=True)
class Run:
    """What a process used, with its calls as the sandbox counted them."""

    usage: Usage
    calls: int
    refusals: int
    sandbox_cpu_seconds: float

    def figures(self, who: str) -> list[Figure]:
        return [
            Figure(f"{who}: time", self.usage.seconds, "s"),
            Figure(f"{who}: CPU", self.usage.cpu_seconds, "s"),
            Figure(f"{who}: peak memory", self.usage.peak_mb, "MB"),
            Figure(f"{who}: calls", self.calls),
        ]


class Clock:
    """Real time that can skip ahead, so that no benchmark sits out a rate-limit window."""

    def __init__(self) -> None:
        self._skipped = 0.0

    def __call__(self) -> float:
        return time.time() + self._skipped

    def skip(self, seconds: float) -> None:
        self._skipped += seconds


class HubSpot:
    """A sandbox served from this process, so a scenario can change `account` between runs."""

    def __init__(self, sandbox: Sandbox, url: str, clock: Clock) -> None:
        self.sandbox = sandbox
        self.account = sandbox.account
        self.url = url
        self.clock = clock

    def run(
        self,
        command: Command,
        folder: Path,
        env: Mapping[str, str] | None = None,
        kill_after: float | None = None,
        exit_code: int = 0,
    ) -> Run:
        """Measure a command that is pointed at this sandbox, once earlier calls have left the windows."""
        if self.sandbox.call_count:
            self.clock.skip(GENERAL.seconds)
        calls, refusals = self.sandbox.call_count, self.sandbox.statuses[429]
        env = {**(env or {}), "HUBSPOT_API_URL": self.url, "HUBSPOT_TOKEN": self.sandbox.token}
        cpu = time.process_time()
        usage = measure(command, folder, env, kill_after, exit_code)
        calls, refusals = self.sandbox.call_count - calls, self.sandbox.statuses[429] - refusals
        return Run(usage, calls, refusals, time.process_time() - cpu)


@contextmanager
def serve(contacts: int, limited: bool = True, **settings: Any) -> Iterator[HubSpot]:
    """Equal arguments give equal data, so untimed set-up can use a twin that is not `limited`."""
    conditions = {"latency": LATENCY, "tier": "professional"} if limited else {"tier": "unlimited"}
    defaults: dict[str, Any] = {"contact_properties": PROPERTIES, "keep_calls": False, **conditions}
    clock = Clock()
    sandbox = Sandbox(contacts=contacts, clock=clock, **(defaults | settings))
    with sandbox.serve() as url:
        yield HubSpot(sandbox, url, clock)
