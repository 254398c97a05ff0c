"""Progress on standard error: bars on a terminal, and plain lines elsewhere."""

import contextlib
import logging
import sys
import time
from collections.abc import Callable, Iterator

from rich import progress as bars
from rich.text import Text

from crmferry.cli.screen import console
from crmferry.secrecy import printable
from crmferry.summaries.progress import Listener, Polled, Progress

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LINES = 10
_SECONDS_WORTH_A_LINE = 3


class _Lines:
    def __init__(self) -> None:
        self._began: dict[str, float] = {}
        self._said: dict[str, float] = {}

    def show(self, event: Progress) -> None:
        task, now = event.task, time.monotonic()
        began = self._began.setdefault(task, now)
        if event.finished:
            del self._began[task]
            self._said.pop(task, None)
            if now - began > _SECONDS_WORTH_A_LINE:
                log.info("%s: %s records in %.0f s", task, f"{event.done:,}", now - began)
        elif now - self._said.get(task, began) > _SECONDS_BETWEEN_LINES:
            self._said[task] = now
            of = "" if event.total is None else f" of about {event.total:,}"
            log.info("%s: %s%s records", task, f"{event.done:,}", of)

    def close(self) -> None:
        pass


class _Rate(bars.ProgressColumn):
    def render(self, task: bars.Task) -> Text:
        return Text(f"{task.speed:,.0f}/s" if task.speed else "", style="progress.data.speed")


class _Bars:
    def __init__(self) -> None:
        self._tasks: dict[str, bars.TaskID] = {}
        self._display = bars.Progress(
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

    def show(self, event: Progress) -> None:
        task, display = event.task, self._display
        if task not in self._tasks:
            self._tasks[task] = display.add_task(printable(task), total=None)
            display.start()
        display.update(self._tasks[task], completed=event.done, total=event.total)
        if event.finished:
            display.remove_task(self._tasks.pop(task))
        if not self._tasks:
            display.stop()

    def close(self) -> None:
        self._display.stop()


@contextlib.contextmanager
def display(*, quiet: bool, on_poll: Callable[[object], None]) -> Iterator[Listener]:
    with contextlib.closing(_Lines() if quiet or not sys.stderr.isatty() else _Bars()) as screen:
        yield lambda event: on_poll(event.summary) if isinstance(event, Polled) else screen.show(event)
