"""Delta and Iceberg tables, in a folder or a bucket."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import PurePath
from typing import Any, ClassVar, Literal

import pyarrow as pa
import pyarrow.compute as pc
from dlt.common.destination.exceptions import DestinationUndefinedEntity
from dlt.common.schema.utils import new_table

from crmferry.catalog.schema import Table
from crmferry.destinations.warehouse.loading import Load, Loader
from crmferry.destinations.warehouse.store import Between


class _Lake(ABC):
    format: ClassVar[Literal["delta", "iceberg"]]

    def __init__(self, loader: Loader, client: Any) -> None:
        self._loader = loader
        self._client = client

    @abstractmethod
    def _column_names(self, stored: Any) -> list[str]: ...

    @abstractmethod
    def _count(self, stored: Any) -> int: ...

    @abstractmethod
    def _select(self, stored: Any, table: Table, between: Between | None) -> pa.Table: ...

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

    def select(self, table: Table, between: Between | None = None) -> pa.Table:
        return self._select(self._open(table.name), table, between).select(table.by_name).cast(table.arrow)

    def write(self, loads: Sequence[Load], deletes: Sequence[tuple[Table, pa.Table]] = ()) -> None:
        if loads:
            self._loader.load(loads)
            self._client = self._loader.client()  # the old one's Iceberg catalog would not see the load
        for table, keys in deletes:
            self._delete(self._open(table.name), keys)

    def prune(self, table: Table, below: int) -> None:
        self._open(table.name).delete(f"{table.key[0]} < {below:d}")

    def drop(self, names: Collection[str]) -> None:
        for name in names:
            self._introduce(name)
            if self._client.fs_client.isdir(self._client.get_table_dir(name)):
                self._client.drop_tables(name, delete_schema=False)


class Delta(_Lake):
    format = "delta"

    def _column_names(self, stored: Any) -> list[str]:
        return [field.name for field in stored.schema().fields]

    def _count(self, stored: Any) -> int:
        return int(stored.to_pyarrow_dataset().count_rows())

    def _select(self, stored: Any, table: Table, between: Between | None) -> pa.Table:
        first = pc.field(table.key[0])
        within = (first >= between[0]) & (first <= between[1]) if between else None
        return stored.to_pyarrow_dataset().to_table(columns=list(table.by_name), filter=within)

    def _delete(self, stored: Any, keys: pa.Table) -> None:
        same = " AND ".join(f"held.{name} = gone.{name}" for name in keys.column_names)
        stored.merge(keys, same, source_alias="gone", target_alias="held").when_matched_delete().execute()


class Iceberg(_Lake):
    format = "iceberg"
    _KEYS_AT_ONCE = 500  # each key is a term of one expression

    def write(self, loads: Sequence[Load], deletes: Sequence[tuple[Table, pa.Table]] = ()) -> None:
        """pyiceberg merges by the last snapshot's columns, so new ones first get a snapshot of their own."""
        widened = [
            Load(load.table, ())
            for load in loads
            if load.merge and load.table.by_name.keys() - self._column_names(self._open(load.table.name))
        ]
        super().write(widened)
        super().write(loads, deletes)

    def _column_names(self, stored: Any) -> list[str]:
        return list(stored.schema().column_names)

    def _count(self, stored: Any) -> int:
        return int(stored.scan().count())

    def _select(self, stored: Any, table: Table, between: Between | None) -> pa.Table:
        first = table.key[0]
        within = f"{first} >= {between[0]:d} AND {first} <= {between[1]:d}" if between else "true"
        return stored.scan(within, selected_fields=tuple(table.by_name)).to_arrow()

    def _delete(self, stored: Any, keys: pa.Table) -> None:
        from pyiceberg.table.upsert_util import create_match_filter

        for start in range(0, keys.num_rows, self._KEYS_AT_ONCE):
            stored.delete(create_match_filter(keys.slice(start, self._KEYS_AT_ONCE), keys.column_names))
