"""Arrow to and from the CSV of COPY. In both, null is an empty field and "" is a quoted one."""

from collections.abc import Iterable, Iterator

import msgspec
import pyarrow as pa
from pyarrow import csv

from crmferry.catalog.schema import Table, Type
from crmferry.catalog.values import parse_column

_CHUNK_ROWS = 2000
_CHUNK_BYTES = 8 * 2**20
# Arrow would drop a byte order mark that began the first value, so a line to skip goes first.
_FIRST_LINE = b"-\n"


def to_csv(rows: pa.Table) -> Iterator[memoryview]:
    """In chunks, so that the server parses one while the next is written."""
    options = csv.WriteOptions(include_header=False, batch_size=_CHUNK_ROWS)
    for start in range(0, rows.num_rows, _CHUNK_ROWS):
        sink = pa.BufferOutputStream()
        csv.write_csv(rows.slice(start, _CHUNK_ROWS).combine_chunks(), sink, options)
        yield memoryview(sink.getvalue()).cast("B")


def from_csv(table: Table, lines: Iterable[bytes | bytearray | memoryview]) -> pa.Table:
    parsed, chunk = [], bytearray(_FIRST_LINE)
    for line in lines:
        chunk += line
        if len(chunk) > _CHUNK_BYTES:
            parsed.append(_parse(table, chunk))
            chunk = bytearray(_FIRST_LINE)
    if chunk != _FIRST_LINE:
        parsed.append(_parse(table, chunk))
    return pa.concat_tables(parsed) if parsed else table.arrow.empty_table()


def _parse(table: Table, chunk: bytearray) -> pa.Table:
    texts = csv.read_csv(
        pa.BufferReader(chunk),
        csv.ReadOptions(
            column_names=list(table.by_name), skip_rows=1, block_size=len(chunk) + 1, use_threads=False
        ),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(table.by_name, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    arrays = [_typed(texts[column.name].combine_chunks(), column.type) for column in table.columns]
    return pa.table(arrays, schema=table.arrow)


def _typed(texts: pa.Array, type_: Type) -> pa.Array:
    if type_ == Type.JSON:
        return pa.array([text and _canonical(text) for text in texts.to_pylist()], type_.arrow)
    try:
        return texts.cast(type_.arrow)
    except pa.ArrowInvalid:  # a user's column of another type, or a value such as NaN, which reads as null
        return parse_column(texts, type_)[0]


def _canonical(text: str) -> str | None:
    """jsonb has its own spacing and order of keys, and cells are compared as text."""
    try:
        return msgspec.json.encode(msgspec.json.decode(text), order="sorted").decode()
    except msgspec.DecodeError:
        return None
