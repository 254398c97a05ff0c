"""Arrow columns as Python cells, for the formats that are written row by row."""

from collections.abc import Callable
from datetime import MAXYEAR, MINYEAR
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import pyarrow as pa

from crmferry.catalog.schema import Type
from crmferry.catalog.values import spell

Convert = Callable[[Any], Any]
_JSON: dict[Type, Convert] = {
    Type.DECIMAL: lambda number: msgspec.Raw(spell(number)),
    Type.TIMESTAMP: spell,
    Type.JSON: msgspec.Raw,
}


def for_json(type_: Type) -> Convert:
    """Makes a value ready for msgspec, which then writes a number with every digit and no exponent."""
    return _JSON.get(type_, lambda value: value)


def converted(values: pa.Array, convert: Convert) -> list[Any]:
    # Most cells are null and the rest repeat, so each distinct value is converted once.
    if values.null_count == len(values):
        return [None] * len(values)
    encoded = values.dictionary_encode()
    distinct = [*map(convert, _python_values(encoded.dictionary)), None]
    positions = encoded.indices.fill_null(len(distinct) - 1)
    numbers = memoryview(positions.buffers()[1]).cast("i")[: len(positions)]  # quicker than to_pylist
    return list(map(distinct.__getitem__, numbers))


def _python_values(values: pa.Array) -> list[Any]:
    if not pa.types.is_timestamp(values.type):
        return list(values.to_pylist())
    zone = ZoneInfo(values.type.tz)
    moments = values.cast(Type.TIMESTAMP.arrow).to_pylist()
    # "Never" is often spelled 9999-12-31, which a zone would push past the end of the calendar.
    return [each.astimezone(zone) if MINYEAR < each.year < MAXYEAR else each for each in moments]
