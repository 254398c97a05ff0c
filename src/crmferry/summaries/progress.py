"""The events that tell a job's `on_progress` how far it has come."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from crmferry.summaries.sync import SyncSummary


@dataclass(frozen=True)
class Progress:
    task: str
    """A table's name, or for a push or an undo, `comparing` or `writing`."""
    done: int
    """The records that it has gone through. A table that is gone through again counts from zero."""
    total: int | None = None
    """About how many there are, once that is known."""
    finished: bool = False


@dataclass(frozen=True)
class Polled:
    """One poll of a sync with `every` has ended."""

    summary: SyncSummary


Event = Progress | Polled
Listener = Callable[[Event], object]


class Tracker:
    """Counts for one job, and tells its listener."""

    def __init__(self, listener: Listener | None = None) -> None:
        self.tell = listener or (lambda event: None)
        self._done: Counter[str] = Counter()
        self._totals: dict[str, int] = {}

    def expect(self, task: str, records: int) -> None:
        """The task has about this many more to go through."""
        self._totals[task] = self._done[task] + records
        self.advance(task, 0)

    def advance(self, task: str, records: int) -> None:
        self._done[task] += records
        self.tell(Progress(task.removeprefix("_crmferry_"), self._done[task], self._totals.get(task)))

    def finish(self, task: str) -> None:
        if task in self._done:
            done, total = self._done.pop(task), self._totals.pop(task, None)
            self.tell(Progress(task.removeprefix("_crmferry_"), done, total, finished=True))
