"""DuckDB runs in this process, and left alone it holds a whole package in memory."""

import contextlib
from collections.abc import Iterator

import dlt

_BYTES_A_COLUMN = 10**6
_LEAST_COLUMNS = 400


@contextlib.contextmanager
def limited_memory(pipeline: dlt.Pipeline, columns: int) -> Iterator[None]:
    """It spills the rest to disk, but needs most of a megabyte for each column, on each thread.

    The settings hold for dlt's connections too, while this one keeps the file open.
    """
    limit = _BYTES_A_COLUMN * max(columns, _LEAST_COLUMNS)
    with pipeline.sql_client() as sql:
        sql.execute_sql(f"SET memory_limit = '{limit:d}B'; SET threads = 1")
        try:
            yield
        finally:
            sql.execute_sql("RESET memory_limit; RESET threads")  # the caller may have the file open too
