"""Sorts any number of rows in flat memory: in Arrow while they are few, and else in DuckDB, through temporary files."""

import asyncio
import contextlib
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from crmferry.catalog.labels import Choices
from crmferry.catalog.schema import Type
from crmferry.exporting.layout import labelled
from crmferry.exporting.plan import Sort
from crmferry.exporting.readers.reading import Deliver
from crmferry.files import spilling

_IN_MEMORY = 32 * 2**20
_BATCH_ROWS = 2048
_KEY, _ARRIVAL = "_sort key", "_sort arrival"


class Sorter(contextlib.ExitStack):
    """Empty values come last, text goes without case, and equal values stay in the order that they came in."""

    def __init__(self, sort: Sort, limit: int | None, labels: Choices | None) -> None:
        super().__init__()
        self._labels = labels
        self._sort = sort
        self._limit = limit
        self._held: list[pa.Table] = []
        self._folder: Path | None = None
        self._schema: pa.Schema | None = None
        self.rows = 0

    async def add(self, rows: pa.Table) -> None:
        key = rows[self._sort.column.name]
        key = labelled(key, self._sort.column, self._labels) if self._labels else key
        key = pc.utf8_lower(key) if self._sort.column.type == Type.TEXT else key
        arrival = pa.array(range(self.rows, self.rows + rows.num_rows), pa.int64())
        self._held.append(rows.append_column(_KEY, key).append_column(_ARRIVAL, arrival))
        self.rows += rows.num_rows
        if sum(each.get_total_buffer_size() for each in self._held) > _IN_MEMORY:
            await asyncio.to_thread(self._spill)

    @spilling()
    def _spill(self) -> Path:
        import pyarrow.parquet as pq

        if self._folder is None:
            self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="crmferry-")))
        if self._held:
            pq.write_table(
                pa.concat_tables(self._held),
                self._folder / f"{self.rows}.parquet",
                row_group_size=_BATCH_ROWS,
            )
            self._schema, self._held = self._held[0].schema, []
        return self._folder

    def _sorted(self) -> pa.RecordBatchReader:
        if self._folder is None:
            order = [(_KEY, "descending" if self._sort.descending else "ascending")]
            return pa.concat_tables(self._held).sort_by(order)[: self._limit].to_reader()
        import duckdb

        folder = self._spill()
        settings = {"memory_limit": "400MB", "threads": "1", "temp_directory": str(folder / "sorting")}
        db = self.enter_context(duckdb.connect(config={**settings, "autoinstall_known_extensions": False}))
        direction = "DESC" if self._sort.descending else "ASC"
        rows = db.read_parquet(str(folder / "*.parquet")).order(
            f'"{_KEY}" {direction} NULLS LAST, "{_ARRIVAL}"'
        )
        return rows.to_arrow_reader(_BATCH_ROWS).cast(self._schema)

    async def drain(self, deliver: Deliver) -> None:
        if self.rows:
            batches = await asyncio.to_thread(self._sorted)
            while (batch := await asyncio.to_thread(next, batches, None)) is not None:
                await deliver(pa.Table.from_batches([batch]))
