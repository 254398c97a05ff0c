"""Parquet."""

import contextlib
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from crmferry.catalog.headers import EXPORTED_AT
from crmferry.exporting.layout import Layout, Rows

_ROW_GROUP_BYTES = 64 * 2**20


@contextlib.contextmanager
def writing(stream: BinaryIO, layout: Layout, *, began: datetime) -> Iterator[Callable[[Rows], None]]:
    group: list[pa.Table] = []
    schema = layout.schema.with_metadata({EXPORTED_AT: began.isoformat()})
    with pq.ParquetWriter(stream, schema, compression="zstd") as writer:

        def flush() -> None:
            if group:
                writer.write_table(pa.concat_tables(group))
                group.clear()

        def write(rows: Rows) -> None:
            group.append(rows.table)
            if sum(each.get_total_buffer_size() for each in group) > _ROW_GROUP_BYTES:
                flush()

        yield write
        flush()
