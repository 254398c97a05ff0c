"""Sorts an export's rows: in memory if they are few, and otherwise in runs on disk, which are then merged."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, chain, count
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from crmferry import tasks
from crmferry.catalog.labels import Choices
from crmferry.catalog.schema import Type
from crmferry.exporting.layout import labelled
from crmferry.files import scratch_folder, spilling
from crmferry.reading.filters import Sort
from crmferry.tables.request import Deliver

_IN_MEMORY = 64 * 2**20
_MERGED_AT_ONCE = 64
_DELIVERED_BYTES = 6 * 2**20
_READ_BYTES = 2**20
_KEY = "_sort key"

Order = Sequence[tuple[str, str]]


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
        pieces = (piece for rows in self._sorted() for piece in _in_pieces(rows, _DELIVERED_BYTES))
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
        _write_run(file, parts)
        return file

    def _sorted(self) -> Iterator[pa.Table]:
        if self._held and not self._runs:
            yield self._take_held()
        elif self._held:
            self._spill()
        while len(self._runs) > _MERGED_AT_ONCE:
            groups = tasks.chunks(self._runs, _MERGED_AT_ONCE)
            self._runs = [self._written(_merged(group, self._order)) for group in groups]
        yield from _merged(self._runs, self._order)


def _in_pieces(rows: pa.Table, size: int) -> Iterator[pa.Table]:
    """Of about so many bytes each, also where the long rows stand together."""
    step = max(1, len(rows) * size // max(1, rows.nbytes))
    for start in range(0, len(rows), step):
        piece = rows.slice(start, step)
        yield from _in_pieces(piece, size) if step > 1 and piece.nbytes > 2 * size else [piece]


def _write_run(file: Path, parts: Iterable[pa.Table]) -> None:
    """There must be at least one row."""
    pieces = (piece for rows in parts for piece in _in_pieces(rows, _READ_BYTES))
    first, options = next(pieces), pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with file.open("wb") as stream, pa.ipc.new_stream(stream, first.schema, options=options) as writer:
        for piece in chain([first], pieces):
            writer.write_table(piece)


def _merged(files: Sequence[Path], order: Order) -> Iterator[pa.Table]:
    """Equal rows keep the order of their runs. The files are removed at the end."""
    with contextlib.ExitStack() as opened:
        runs = [_Run(pa.ipc.open_stream(opened.enter_context(file.open("rb")))) for file in files]
        while runs := [run for run in runs if run.top_up()]:
            counts = _ready(runs, order)
            ready = pa.concat_tables(
                run.take(count) for run, count in zip(runs, counts, strict=True) if count
            )
            yield ready.sort_by(order)
    for file in files:
        file.unlink()


class _Run:
    def __init__(self, batches: pa.RecordBatchReader) -> None:
        self._batches = batches
        self._batch_rows = 1
        self.has_more = True
        self.head = batches.schema.empty_table()
        """What has been read, and not yet taken."""

    def top_up(self) -> bool:
        """Keep a batch's worth in the head, so that each round can take many rows. Says whether it has any."""
        if self.has_more and len(self.head) < self._batch_rows:
            if (batch := next(self._batches, None)) is None:
                self.has_more = False
            else:
                self.head = pa.Table.from_batches([*self.head.to_batches(), batch])
                self._batch_rows = len(batch)
        return len(self.head) > 0

    def take(self, count: int) -> pa.Table:
        taken, self.head = self.head[:count], self.head[count:]
        return taken


def _ready(runs: Sequence[_Run], order: Order) -> list[int]:
    """How many rows of each head come before all that are yet to be read."""
    keys = pa.concat_tables(run.head.select([name for name, _ in order]) for run in runs)
    ranks = pc.sort_indices(pc.sort_indices(keys, order))
    ends = list(accumulate(len(run.head) for run in runs))
    last = min(
        (ranks[end - 1].as_py() for run, end in zip(runs, ends, strict=True) if run.has_more),
        default=len(keys),
    )
    is_ready = pc.less_equal(ranks, last)
    return [is_ready[end - len(run.head) : end].true_count for run, end in zip(runs, ends, strict=True)]
