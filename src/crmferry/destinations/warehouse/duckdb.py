"""DuckDB runs in this process, and left alone it holds a whole package in memory."""

import contextlib
from collections.abc import Iterator

import dlt

_LEAST_MB = 400


@contextlib.contextmanager
def limited_memory(pipeline: dlt.Pipeline, columns: int) -> Iterator[None]:
    """It spills the rest to disk, but needs most of a megabyte for each column, on each thread.

    The settings hold for dlt's connections too, while this one keeps the file open.
    """
    with pipeline.sql_client() as sql:
        sql.execute_sql(f"SET memory_limit = '{max(_LEAST_MB, columns):d}MB'; SET threads = 1")
        try:
            yield
        finally:
            sql.execute_sql("RESET memory_limit; RESET threads")  # the caller may have the file open too
