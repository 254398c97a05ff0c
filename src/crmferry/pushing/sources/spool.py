"""Rows that can be had only once, or only slowly, kept in a private file to be read again."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from crmferry import tasks
from crmferry.pushing.cell import Cell
from crmferry.pushing.sources.base import Source, SourceRow
from crmferry.pushing.sources.grid import filled
from crmferry.pushing.sources.headers import column_names

_BATCH = 500


def spooled(
    name: str, headers: Sequence[Cell], rows: Iterable[tuple[int, list[Cell]]], scratch: Path
) -> Source:
    """`headers` may grow while the rows are read. Earlier rows are blank in the later columns."""
    path, batches = scratch / "rows.pickle", 0
    with path.open("wb") as stream:
        for batch in tasks.batched(rows, _BATCH):
            pickle.dump(batch, stream, pickle.HIGHEST_PROTOCOL)
            batches += 1

    def again() -> Iterator[SourceRow]:
        with path.open("rb") as stream:
            for _ in range(batches):
                for number, cells in pickle.load(stream):
                    yield SourceRow(number, cells + [None] * (len(headers) - len(cells)))

    return Source(name, column_names(headers), lambda: filled(again()))
