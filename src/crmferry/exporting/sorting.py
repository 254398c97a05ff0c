"""Sorts an export's rows: in memory if they are few, and otherwise in runs on disk."""

import contextlib
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from crmferry import tasks
from crmferry.catalog.labels import Choices
from crmferry.catalog.schema import Type
from crmferry.exporting.layout import labelled
from crmferry.exporting.merging import in_pieces, merged, write_run
from crmferry.exporting.plan import Sort
from crmferry.exporting.readers.reading import Deliver
from crmferry.files import scratch_folder, spilling

_IN_MEMORY = 64 * 2**20
_MERGED_AT_ONCE = 64
_DELIVERED_BYTES = 6 * 2**20
_KEY = "_sort key"


class Sorter(contextlib.ExitStack):
    """Empty values come last, text goes without case, and equal values stay in the order that they came in."""

    def __init__(self, sort: Sort, limit: int | None, labels: Choices | None) -> None:
        super().__init__()
        self._labels = labels
        self._column = sort.column
        self._order = [(_KEY, "descending" if sort.descending else "ascending")]
        self._limit = limit
        self._held: list[pa.Table] = []
        self._runs: list[Path] = []
        self._numbers = count()
        self.rows = 0

    async def add(self, rows: pa.Table) -> None:
        if not rows.num_rows:
            return
        key = rows[self._column.name]
        key = labelled(key, self._column, self._labels) if self._labels else key
        key = pc.utf8_lower(key) if self._column.type == Type.TEXT else key
        self._held.append(rows.append_column(_KEY, key))
        self.rows += rows.num_rows
        if sum(each.get_total_buffer_size() for each in self._held) > _IN_MEMORY:
            await tasks.off_loop(self._spill)

    async def drain(self, deliver: Deliver) -> None:
        pieces = (piece for rows in self._sorted() for piece in in_pieces(rows, _DELIVERED_BYTES))
        with contextlib.closing(pieces):
            while (piece := await tasks.off_loop(next, pieces, None)) is not None:
                await deliver(piece)

    def _take_held(self) -> pa.Table:
        rows, self._held = pa.concat_tables(self._held), []
        return rows.sort_by(self._order)[: self._limit]

    def _spill(self) -> None:
        self._runs.append(self._written([self._take_held()]))

    @cached_property
    def _folder(self) -> Path:
        return self.enter_context(scratch_folder())

    @spilling()
    def _written(self, parts: Iterable[pa.Table]) -> Path:
        file = self._folder / f"{next(self._numbers)}.arrows"
        write_run(file, parts)
        return file

    def _sorted(self) -> Iterator[pa.Table]:
        if self._held and not self._runs:
            yield self._take_held()
        elif self._held:
            self._spill()
        while len(self._runs) > _MERGED_AT_ONCE:
            groups = tasks.chunks(self._runs, _MERGED_AT_ONCE)
            self._runs = [self._written(merged(group, self._order)) for group in groups]
        yield from merged(self._runs, self._order)
