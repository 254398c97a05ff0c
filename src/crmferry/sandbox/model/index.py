"""The search index: the rows of a table as they were a little while ago."""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter

from .row import Row

row_id = attrgetter("id")

_CACHED_QUERIES = 16


class Index:
    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self.rows = sorted(rows, key=row_id)
        self._pending: list[tuple[float, int, int, Row | None]] = []
        self._sequence = 0
        self._applied: dict[int, int] = {}
        self._cache: dict[Hashable, list[Row]] = {}

    def submit(self, record_id: int, row: Row | None, due: float, now: float) -> None:
        """Show this version of the record, or its absence, from the time `due`."""
        self._sequence += 1
        heapq.heappush(self._pending, (due, self._sequence, record_id, row))
        self.advance(now)

    def advance(self, now: float) -> None:
        while self._pending and self._pending[0][0] <= now:
            _, sequence, record_id, row = heapq.heappop(self._pending)
            # A slow change must not undo a later, quicker one.
            if sequence < self._applied.get(record_id, 0):
                continue
            self._applied[record_id] = sequence
            start = bisect_left(self.rows, record_id, key=row_id)
            present = start < len(self.rows) and self.rows[start].id == record_id
            self.rows[start : start + present] = [row] if row else []
            self.forget()

    def rewrite(self, change: Callable[[Row], Row]) -> None:
        """Change every version at once, those still on their way too."""
        self.rows = [change(row) for row in self.rows]
        self._pending = [(due, n, id_, row and change(row)) for due, n, id_, row in self._pending]
        self.forget()

    def cached(self, query: Hashable, find: Callable[[], list[Row]]) -> list[Row]:
        """Remember a scan until the index changes, so that paging through it costs one scan."""
        if query not in self._cache:
            if len(self._cache) >= _CACHED_QUERIES:
                del self._cache[next(iter(self._cache))]
            self._cache[query] = find()
        return self._cache[query]

    def forget(self) -> None:
        self._cache.clear()
