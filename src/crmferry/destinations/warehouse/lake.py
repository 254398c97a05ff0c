"""Delta and Iceberg tables, in a folder or a bucket."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from datetime import UTC, datetime
from functools import reduce
from operator import or_
from pathlib import PurePath
from typing import Any, ClassVar, Literal

import pyarrow as pa
import pyarrow.compute as pc
from dlt.common.destination.exceptions import DestinationUndefinedEntity
from dlt.common.schema.utils import new_table

from crmferry.catalog.schema import ID, Column, Table
from crmferry.catalog.values import tuples
from crmferry.destinations.warehouse.loading import Load, Loader
from crmferry.destinations.warehouse.store import KeyRange


class _LakeStore(ABC):
    format: ClassVar[Literal["delta", "iceberg"]]

    def __init__(self, loader: Loader, client: Any) -> None:
        self._loader = loader
        self._client = client

    @abstractmethod
    def _column_names(self, stored: Any) -> list[str]: ...

    @abstractmethod
    def _count(self, stored: Any) -> int: ...

    @abstractmethod
    def _select(
        self, stored: Any, table: Table, between: KeyRange | None, filled: Sequence[str]
    ) -> pa.Table: ...

    @abstractmethod
    def _delete(self, stored: Any, keys: pa.Table) -> None: ...

    def _introduce(self, name: str) -> None:
        """dlt's client handles only the tables of its schema."""
        self._client.schema.update_table(new_table(name, table_format=self.format))
        self._client.fs_client.invalidate_cache()

    def _open(self, name: str) -> Any:
        self._introduce(name)
        return self._client.load_open_table(self.format, name)

    def tables(self) -> dict[str, list[str]]:
        files, folder = self._client.fs_client, self._client.dataset_path
        files.invalidate_cache()
        found = {}
        for path in files.ls(folder, detail=False) if files.exists(folder) else ():
            name = PurePath(path).name
            if name.startswith("_dlt") or name != name.lower() or not files.isdir(path):
                continue
            try:
                found[name] = self._column_names(self._open(name))
            except DestinationUndefinedEntity:
                if files.find(path):  # files of another kind, which are not ours to mix with
                    found[name] = []
        return found

    def count(self, names: Sequence[str]) -> dict[str, int]:
        return {name: self._count(self._open(name)) for name in names}

    def select(self, table: Table, between: KeyRange | None = None, filled: Sequence[str] = ()) -> pa.Table:
        rows = self._select(self._open(table.name), table, between, filled)
        return rows.select(table.by_name).cast(table.arrow)

    def obstacle(self, name: str, column: Column) -> str | None:
        return None

    def write(self, loads: Sequence[Load], deletes: Sequence[tuple[Table, pa.Table]] = ()) -> None:
        if loads:
            self._loader.load(loads)
            self._client = self._loader.client()  # the old one's Iceberg catalog would not see the load
        for table, keys in deletes:
            self._delete(self._open(table.name), keys)

    def prune(self, table: Table, below: int) -> None:
        _delete_quietly(self._open(table.name), f"{table.key[0]} < {below:d}")

    def drop(self, names: Collection[str]) -> None:
        for name in names:
            self._introduce(name)
            if self._client.fs_client.isdir(self._client.get_table_dir(name)):
                self._client.drop_tables(name, delete_schema=False)


class DeltaStore(_LakeStore):
    format = "delta"

    def _column_names(self, stored: Any) -> list[str]:
        return [field.name for field in stored.schema().fields]

    def _count(self, stored: Any) -> int:
        return int(stored.to_pyarrow_dataset().count_rows())

    def _select(self, stored: Any, table: Table, between: KeyRange | None, filled: Sequence[str]) -> pa.Table:
        first = pc.field(table.key[0])
        within = (first >= between[0]) & (first <= between[1]) if between else None
        if filled:
            within = reduce(or_, (pc.field(name).is_valid() for name in filled))
        return stored.to_pyarrow_dataset().to_table(columns=list(table.by_name), filter=within)

    def _delete(self, stored: Any, keys: pa.Table) -> None:
        same = " AND ".join(f"held.{name} = gone.{name}" for name in keys.column_names)
        stored.merge(keys, same, source_alias="gone", target_alias="held").when_matched_delete().execute()

    def clear(self, name: str, columns: Sequence[str]) -> None:
        filled = " OR ".join(f"`{column}` IS NOT NULL" for column in columns)
        self._open(name).update({f"`{column}`": "NULL" for column in columns}, predicate=filled)

    def retype(self, name: str, column: Column) -> None:
        """Delta drops a column only by writing the table's next version without it."""
        from deltalake import write_deltalake

        stored = self._open(name)
        others = [each for each in self._column_names(stored) if each != column.name]
        rows = stored.to_pyarrow_dataset().scanner(columns=others, batch_readahead=0, fragment_readahead=0)
        write_deltalake(stored, rows.to_reader(), mode="overwrite", schema_mode="overwrite")

    def drop_history(self, name: str) -> None:
        """The old log goes too, since it has each file's least and greatest values."""
        stored, retention = self._open(name), "delta.logRetentionDuration"
        usual = stored.metadata().configuration.get(retention, "interval 30 days")
        stored.vacuum(retention_hours=0, dry_run=False, enforce_retention_duration=False, full=True)
        stored.alter.set_table_properties({retention: "interval 0 seconds"})
        try:
            stored.create_checkpoint()
            stored.cleanup_metadata()
        finally:
            stored.alter.set_table_properties({retention: usual})


class IcebergStore(_LakeStore):
    format = "iceberg"
    _KEYS_AT_ONCE = 500  # a key of several columns is a term of one expression
    _CELLS_AT_ONCE = 10_000_000

    def write(self, loads: Sequence[Load], deletes: Sequence[tuple[Table, pa.Table]] = ()) -> None:
        """pyiceberg's own merge compares cell by cell, and refuses a table that has further columns."""
        super().write([load for load in loads if not load.merge])
        for load in (load for load in loads if load.merge):
            self._merge(self._open(load.table.name), load.table.key, load.rows)
        super().write([], deletes)

    def _merge(self, stored: Any, key: Sequence[str], batches: Iterable[pa.Table]) -> None:
        from pyiceberg.table.upsert_util import create_match_filter

        schema = stored.schema().as_arrow()
        step = self._KEYS_AT_ONCE if len(key) > 1 else self._CELLS_AT_ONCE // len(schema)
        given = pa.concat_tables(batches)
        others = [name for name in schema.names if name not in given.schema.names]
        for start in range(0, given.num_rows, step):
            rows = given.slice(start, step)
            matches = create_match_filter(rows, list(key))
            if others:
                rows = _joined(rows, stored.scan(matches, selected_fields=(*key, *others)).to_arrow(), key)
            with stored.transaction() as transaction:
                _delete_quietly(transaction, matches)
                transaction.append(rows.select(schema.names).cast(schema))

    def _column_names(self, stored: Any) -> list[str]:
        return list(stored.schema().column_names)

    def _count(self, stored: Any) -> int:
        return int(stored.scan().count())

    def _select(self, stored: Any, table: Table, between: KeyRange | None, filled: Sequence[str]) -> pa.Table:
        from pyiceberg.expressions import NotNull, Reference

        first = table.key[0]
        within = f"{first} >= {between[0]:d} AND {first} <= {between[1]:d}" if between else "true"
        condition = reduce(or_, (NotNull(term=Reference(name)) for name in filled)) if filled else within
        return stored.scan(condition, selected_fields=tuple(table.by_name)).to_arrow()

    def _delete(self, stored: Any, keys: pa.Table) -> None:
        from pyiceberg.table.upsert_util import create_match_filter

        for start in range(0, keys.num_rows, self._KEYS_AT_ONCE):
            matches = create_match_filter(keys.slice(start, self._KEYS_AT_ONCE), keys.column_names)
            _delete_quietly(stored, matches)

    def clear(self, name: str, columns: Sequence[str]) -> None:
        """The rows are written again, since a dropped column's values would stay in the current files."""
        stored = self._open(name)
        rows = self._select(stored, Table(name, (ID,)), None, columns)
        for column in columns:
            rows = rows.append_column(column, pa.nulls(rows.num_rows))
        self._merge(stored, [ID.name], [rows])

    def retype(self, name: str, column: Column) -> None:
        with self._open(name).update_schema() as update:
            update.delete_column(column.name)

    def drop_history(self, name: str) -> None:
        """pyiceberg expires snapshots, and leaves their files."""
        stored = self._open(name)
        # A snapshot lists the files that it removed, with their least and greatest values. The next does not.
        stored.append(stored.schema().as_arrow().empty_table())
        stored.maintenance.expire_snapshots().older_than(datetime.max.replace(tzinfo=UTC)).commit()
        used = []
        for snapshot in stored.snapshots():
            used.append(snapshot.manifest_list)
            for manifest in snapshot.manifests(stored.io):
                used.append(manifest.manifest_path)
                used += (entry.data_file.file_path for entry in manifest.fetch_manifest_entry(stored.io))
        files, kept = self._client.fs_client, {PurePath(path).name for path in used}
        for path in files.find(self._client.get_table_dir(name)):
            if path.endswith((".parquet", ".avro")) and PurePath(path).name not in kept:
                files.rm_file(path)


def _joined(rows: pa.Table, held: pa.Table, key: Sequence[str]) -> pa.Table:
    """The rows with the further cells of those that are held. Arrow's own join takes no nested types."""
    places = {each: at for at, each in enumerate(tuples(held.select(key)))}
    aligned = held.drop_columns(key).take(pa.array(map(places.get, tuples(rows.select(key))), pa.int64()))
    return pa.table([*rows.columns, *aligned.columns], [*rows.schema.names, *aligned.schema.names])


def _delete_quietly(stored: Any, matches: Any) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Delete operation did not match any records")
        stored.delete(matches)
