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

    def figures(self, who: str) -> list[Figure]:
        return [
            Figure(f"{who}: time", self.usage.seconds, "s"),
            Figure(f"{who}: CPU", self.usage.cpu_seconds, "s"),
            Figure(f"{who}: peak memory", self.usage.peak_mb, "MB"),
            Figure(f"{who}: calls", self.calls),
        ]


class HubSpot:
    """A sandbox served from this process, so a scenario can change `account` between runs."""

    def __init__(self, sandbox: Sandbox, url: str, limited: bool) -> None:
        self.sandbox = sandbox
        self.account = sandbox.account
        self.url = url
        self._window = GENERAL.seconds if limited else 0
        self._fresh_at = 0.0

    def run(
        self,
        command: Command,
        folder: Path,
        env: Mapping[str, str] | None = None,
        kill_after: float | None = None,
        exit_code: int = 0,
    ) -> Run:
        """Measure a command that is pointed at this sandbox, once earlier calls have left the windows."""
        time.sleep(max(0.0, self._fresh_at - time.monotonic()))
        calls, refusals = self.sandbox.call_count, self.sandbox.statuses[429]
        env = {**(env or {}), "HUBSPOT_API_URL": self.url, "HUBSPOT_TOKEN": self.sandbox.token}
        usage = measure(command, folder, env, kill_after, exit_code)
        self._fresh_at = time.monotonic() + self._window
        return Run(usage, self.sandbox.call_count - calls, self.sandbox.statuses[429] - refusals)


@contextmanager
def serve(contacts: int, limited: bool = True, **settings: Any) -> Iterator[HubSpot]:
    """Equal arguments give equal data, so untimed set-up can use a twin that is not `limited`."""
    conditions = {"latency": LATENCY, "tier": "professional"} if limited else {"tier": "unlimited"}
    defaults: dict[str, Any] = {"contact_properties": PROPERTIES, "keep_calls": False, **conditions}
    sandbox = Sandbox(contacts=contacts, **(defaults | settings))
    with sandbox.serve() as url:
        yield HubSpot(sandbox, url, limited)
