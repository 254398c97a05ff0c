"""Arrow columns as rows of Python cells."""

from collections.abc import Callable, Iterator, Sequence
from datetime import MAXYEAR, MINYEAR
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

from crmferry.catalog.schema import Type
from crmferry.exporting.layout import Rows

Convert = Callable[[Any], Any]


def cell_rows(
    rows: Rows, converters: Sequence[Convert], odd: Convert | None = None
) -> Iterator[Sequence[Any]]:
    """Each value as its column's converter makes it, and None for null. `odd` puts odd values in their cells."""
    columns = [
        _converted(values, convert) for values, convert in zip(rows.table.columns, converters, strict=True)
    ]
    if odd:
        for (row, column), text in rows.odd.items():
            columns[column][row] = odd(text)
    return zip(*columns, strict=True)


def _converted(values: pa.ChunkedArray, convert: Convert) -> list[Any]:
    # Most cells are null and the rest repeat, so each distinct value is converted once.
    if values.null_count == len(values):
        return [None] * len(values)
    encoded = values.combine_chunks().dictionary_encode()
    distinct = [*map(convert, _python_values(encoded.dictionary)), None]
    positions = encoded.indices.fill_null(len(distinct) - 1)
    return list(map(distinct.__getitem__, memoryview(positions.buffers()[1]).cast("i")[: len(positions)]))


def _python_values(values: pa.Array) -> list[Any]:
    if not pa.types.is_timestamp(values.type):
        return list(values.to_pylist())
    zone = ZoneInfo(values.type.tz)
    moments = values.cast(Type.TIMESTAMP.arrow).to_pylist()
    # "Never" is often spelled 9999-12-31, which a zone would push past the end of the calendar.
    return [each.astimezone(zone) if MINYEAR < each.year < MAXYEAR else each for each in moments]
