"""--query, run by DuckDB on a database or over a file."""

import contextlib
import re
import sys
from array import array
from collections.abc import Iterator, MutableSequence, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path

import duckdb
import pyarrow as pa

from crmferry import duck
from crmferry.errors import UsageError
from crmferry.pushing.sources import arrow
from crmferry.pushing.sources.base import Source
from crmferry.pushing.sources.staging import stage
from crmferry.pushing.sources.tracing import ROW_NUMBER, traced

_FROM_1 = range(1, sys.maxsize)
_RENUMBERED = (
    "The query combines or reorders rows, so they are numbered as in its result, and not as in the source."
)
_FILE_HINT = (
    "The rows are the table `source`. A column is text unless every cell in it is plainly a number: "
    "see --decimal, or use TRY_CAST."
)


@dataclass(frozen=True)
class Query:
    sql: str
    parameters: Sequence[object]
    scratch: Path
    limit: int | None
    batch_rows: int = 2048

    def on_database(self, name: str, path: Path) -> Source:
        with self._connection() as connection:
            try:
                literal = str(path.absolute()).replace("'", "''")
                alias = (
                    "db"
                    if path.stem in ("memory", "main", "system", "temp")
                    else path.stem.replace('"', '""')
                )
                connection.execute(
                    f'ATTACH \'{literal}\' AS "{alias}" (TYPE duckdb, READ_ONLY); USE "{alias}"'
                )
            except duckdb.Error as error:
                raise UsageError(
                    f"Cannot open {name}: {error}\nIf a sync or another program has it open, let that finish first."
                ) from error
            return self._run(connection, name, "Mend the query.")

    def on_parquet(self, source: Source, path: Path, numbers: Sequence[int] = _FROM_1) -> Source:
        """`numbers` are the source's own for the file's rows. All else that it says of itself holds for the result."""
        with self._connection() as connection:
            try:
                connection.read_parquet(str(path)).create_view("source")
            except duckdb.Error as error:
                raise UsageError(f"--query cannot read {source.name}: {error}") from error
            query = replace(self, batch_rows=arrow.rows_at_once(path, self.batch_rows))
            result, positions = query._run_traced(connection, source, path)
        source = replace(source, name=result.name, headers=result.headers, rows=result.rows)
        # A push knows a row by its number, and lets the later of two rows win.
        if positions is None or not all(0 <= a < b for a, b in pairwise(chain(positions, [sys.maxsize]))):
            return replace(source, warnings=[*source.warnings, _RENUMBERED])
        return replace(
            source,
            rows=lambda: (row._replace(number=numbers[positions[row.number - 1]]) for row in result.rows()),
        )

    def on_rows(self, source: Source, numbers_as_text: bool, decimal: str | None) -> Source:
        path = self.scratch / "staged.parquet"
        numbers, warnings = stage(source, path, numbers_as_text, decimal)
        return self.on_parquet(replace(source, warnings=[*source.warnings, *warnings]), path, numbers)

    def _connection(self) -> duckdb.DuckDBPyConnection:
        return duck.connect(self.scratch / "spill", memory_limit="400MB")

    def _run_traced(
        self, connection: duckdb.DuckDBPyConnection, source: Source, path: Path
    ) -> tuple[Source, Sequence[int] | None]:
        """With the position in the file of each row, if DuckDB can tell it."""
        # A query that fails here either aggregates, or is wrong and must be explained in the user's own words.
        with contextlib.suppress(UsageError, duckdb.Error):
            if ROW_NUMBER not in map(str.lower, source.headers) and (
                sql := traced(connection, self.sql, path)
            ):
                positions = array("q")
                return replace(self, sql=sql)._run(connection, source.name, _FILE_HINT, positions), positions
        return self._run(connection, source.name, _FILE_HINT), None

    def _run(
        self,
        connection: duckdb.DuckDBPyConnection,
        name: str,
        hint: str,
        positions: MutableSequence[int] | None = None,
    ) -> Source:
        """Given `positions`, the last column goes there."""

        def attempt() -> Source:
            try:
                _check_is_select(connection.extract_statements(self.sql))
                result = connection.sql(self.sql, params=list(self.parameters)).to_arrow_reader(
                    self.batch_rows
                )
                stream = result if positions is None else _without_last_column(result, positions)
                return arrow.read_stream(
                    f"the query on {name}", stream, self.scratch / "result.arrows", self.limit
                )
            except duckdb.Error as error:
                raise UsageError(f"--query failed on {name}: {str(error).strip()}\n{hint}") from error

        try:
            return attempt()
        except UsageError as error:
            # Once rows are flowing, it comes through Arrow, which keeps only the text.
            if "Out of Memory Error" not in str(error):
                raise
        # DuckDB spills most work to disk, but cannot sort many wide rows within the limit.
        connection.execute("RESET memory_limit")
        return attempt()


def _without_last_column(reader: pa.RecordBatchReader, values: MutableSequence[int]) -> pa.RecordBatchReader:
    last = len(reader.schema) - 1
    del values[:]

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in reader:
            values.extend(-1 if each is None else each for each in batch.column(last).to_pylist())
            yield batch.remove_column(last)

    return pa.RecordBatchReader.from_batches(reader.schema.remove(last), batches())


def _check_is_select(statements: Sequence[duckdb.Statement]) -> None:
    if len(statements) == 1:
        (only,) = statements
        # A PIVOT counts as several, since DuckDB first looks for its columns.
        is_pivot = only.type.name == "MULTI" and re.match(r"(?i)\s*(pivot|with|select|from)\b", only.query)
        if only.type.name == "SELECT" or is_pivot:
            return
    raise UsageError("--query must be one SELECT, which gives the rows to push.")
