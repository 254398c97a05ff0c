"""Progress on standard error: bars on a terminal, and plain lines elsewhere."""

import asyncio
import contextlib
import logging
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future

from rich import progress as bars
from rich.text import Text

from crmferry.cli.prompts import agrees, interactive
from crmferry.cli.screen import console
from crmferry.cli.show import aside, show
from crmferry.runtime import Progress
from crmferry.text import printable

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10
_SECONDS_WORTH_A_LINE = 3


class _Lines(Progress):
    def __init__(self, on_poll: Callable[[object], None]) -> None:
        self._on_poll = on_poll
        self._done: Counter[str] = Counter()
        self._totals: dict[str, int] = {}
        self._began: dict[str, float] = {}
        self._said: dict[str, float] = {}

    def poll_done(self, summary: object) -> None:
        self._on_poll(summary)

    def can_ask(self) -> bool:
        return interactive()

    async def approves(self, plan: object) -> bool | None:
        if not self.can_ask():
            return None
        with aside():
            show(plan)
        # In a thread that cannot keep the process alive, should the answer be Ctrl-C.
        answer: Future[bool] = Future()
        answer.set_running_or_notify_cancel()
        threading.Thread(target=lambda: answer.set_result(agrees("Go ahead?")), daemon=True).start()
        return await asyncio.wrap_future(answer)

    def expect(self, task: str, total: int) -> None:
        self._totals[task] = self._done[task] + total

    def advance(self, task: str, records: int) -> None:
        self._done[task] += records
        now = time.monotonic()
        self._began.setdefault(task, now)
        if now - self._said.setdefault(task, now) > _SECONDS_BETWEEN_LINES:
            self._said[task] = now
            of = f" of about {self._totals[task]:,}" if task in self._totals else ""
            log.info("%s: %s%s records", task, f"{self._done[task]:,}", of)

    def finish(self, task: str) -> None:
        self._totals.pop(task, None)
        done, began = self._done.pop(task, 0), self._began.pop(task, None)
        self._said.pop(task, None)
        if began and time.monotonic() - began > _SECONDS_WORTH_A_LINE:
            log.info("%s: %s records in %.0f s", task, f"{done:,}", time.monotonic() - began)


class _Rate(bars.ProgressColumn):
    def render(self, task: bars.Task) -> Text:
        return Text(f"{task.speed:,.0f}/s" if task.speed else "", style="progress.data.speed")


class _Bars(_Lines):
    def __init__(self, on_poll: Callable[[object], None]) -> None:
        super().__init__(on_poll)
        self._tasks: dict[str, bars.TaskID] = {}
        self.display = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TextColumn("{task.completed:,.0f}", justify="right"),
            _Rate(),
            bars.TimeRemainingColumn(),
            console=console(stderr=True),
            transient=True,
            redirect_stdout=sys.stdout.isatty(),
            refresh_per_second=4,
        )

    def expect(self, task: str, total: int) -> None:
        super().expect(task, total)
        self.advance(task, 0)

    def advance(self, task: str, records: int) -> None:
        self._done[task] += records
        if task not in self._tasks:
            self._tasks[task] = self.display.add_task(printable(task.removeprefix("_crmferry_")), total=None)
            self.display.start()
        self.display.update(self._tasks[task], completed=self._done[task], total=self._totals.get(task))

    def finish(self, task: str) -> None:
        del self._done[task]
        self._totals.pop(task, None)
        if task in self._tasks:
            self.display.remove_task(self._tasks.pop(task))
        if not self._tasks:
            self.display.stop()


@contextlib.contextmanager
def display(*, quiet: bool, on_poll: Callable[[object], None]) -> Iterator[Progress]:
    if quiet or not sys.stderr.isatty():
        yield _Lines(on_poll)
        return
    progress = _Bars(on_poll)
    try:
        yield progress
    finally:
        progress.display.stop()
