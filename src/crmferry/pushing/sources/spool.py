"""Rows that can be had only once, or only slowly, kept in a private file to be read again."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from crmferry.pushing.cell import Cell
from crmferry.pushing.sources.base import Source, SourceRow
from crmferry.pushing.sources.grid import filled
from crmferry.pushing.sources.headers import column_names

_BATCH_ROWS = 500
_BATCH_CHARACTERS = 4_000_000


def spooled(
    name: str, headers: Sequence[Cell], rows: Iterable[tuple[int, list[Cell]]], scratch: Path
) -> Source:
    """`headers` may grow while the rows are read. Earlier rows are blank in the later columns."""
    path, batches = scratch / "rows.pickle", 0
    with path.open("wb") as stream:
        for batch in _batches(rows):
            pickle.dump(batch, stream, pickle.HIGHEST_PROTOCOL)
            batches += 1

    def again() -> Iterator[SourceRow]:
        with path.open("rb") as stream:
            for _ in range(batches):
                for number, cells in pickle.load(stream):
                    yield SourceRow(number, cells + [None] * (len(headers) - len(cells)))

    return Source(name, column_names(headers), lambda: filled(again()))


def _batches(rows: Iterable[tuple[int, list[Cell]]]) -> Iterator[list[tuple[int, list[Cell]]]]:
    batch, characters = [], 0
    for row in rows:
        batch.append(row)
        characters += sum([len(cell) for cell in row[1] if type(cell) is str])
        if len(batch) == _BATCH_ROWS or characters > _BATCH_CHARACTERS:
            yield batch
            batch, characters = [], 0
    yield batch
