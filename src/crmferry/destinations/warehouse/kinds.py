"""The warehouses that crmferry knows, and how they differ."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from crmferry.destinations.limits import POSTGRES, Limits
from crmferry.errors import UsageError, nearest
from crmferry.secrecy import without_password


@dataclass(frozen=True)
class WarehouseKind:
    destination: str
    """What dlt calls it."""
    limits: Limits
    """The length of names is further cut to what dlt says."""
    install: str = ""
    """What to install, if that is not dlt's extra of the same name."""
    table_format: Literal["delta", "iceberg"] | None = None
    file_format: Literal["parquet", "insert_values"] | None = "parquet"
    """None leaves the choice to dlt."""
    bulk_format: Literal["csv"] | None = None
    """A faster format that turns empty texts into nulls, and so is only for records, which have none."""
    has_json: bool = False
    """Whether it has a JSON type that gives back the text it was given. If not, JSON is stored as text."""
    indexed: bool = False
    """Whether it merges slowly without primary keys."""
    columns_view: str = "INFORMATION_SCHEMA.COLUMNS"
    update: str = "UPDATE {table} SET {values} FROM {listed} WHERE {same}"
    retype: str = "ALTER TABLE {table} DROP COLUMN {column}"
    rolls_back: bool = False
    """Whether a retype can be tried out in a transaction."""


def _columns(most: int, *, holds_nul: bool = False, **others: Any) -> Limits:
    return Limits(safe_columns=most, usual_columns=most, holds_nul=holds_nul, **others)


# A row has 8,126 bytes, of which a text may take 41. dlt allows names of 64, and then shortens them to 63.
_INNODB = replace(_columns(180), longest_name=63)
_ALTER_TYPE = "ALTER TABLE {table} ALTER COLUMN {column} TYPE {type} USING NULL"
KINDS = {
    "bigquery": WarehouseKind(
        "bigquery", _columns(9000), columns_view="{dataset}.INFORMATION_SCHEMA.COLUMNS"
    ),
    "clickhouse": WarehouseKind("clickhouse", _columns(1000, holds_nul=True, years=(1900, 2299))),
    "databricks": WarehouseKind(
        "databricks",
        _columns(2000, years=(1900, 9999)),  # Spark refuses earlier ones in Parquet that it did not write
        update="MERGE INTO {table} USING {listed} ON {same} WHEN MATCHED THEN UPDATE SET {values}",
        # It drops no column unless the table's protocol is raised. A table that is replaced keeps its grants.
        retype="CREATE OR REPLACE TABLE {table} AS SELECT * EXCEPT ({column}) FROM {table}",
    ),
    "delta": WarehouseKind("filesystem", _columns(2000, holds_nul=True), '"dlt[deltalake]"', "delta"),
    "duckdb": WarehouseKind("duckdb", Limits(), has_json=True, retype=_ALTER_TYPE, rolls_back=True),
    "iceberg": WarehouseKind("filesystem", _columns(2000, holds_nul=True), '"dlt[pyiceberg]"', "iceberg"),
    "mssql": WarehouseKind("mssql", _columns(280), file_format=None),  # 8,060 bytes, and 26 for a text
    "mysql": WarehouseKind(
        "sqlalchemy", replace(_INNODB, holds_nul=True), '"dlt[sqlalchemy]" pymysql', indexed=True
    ),
    "postgres": WarehouseKind(
        "postgres",
        POSTGRES,
        file_format="insert_values",
        bulk_format="csv",
        has_json=True,
        rolls_back=True,
    ),
    "redshift": WarehouseKind("redshift", _columns(1500, longest_text=65_535), file_format="insert_values"),
    "snowflake": WarehouseKind("snowflake", _columns(1900)),
    "sqlalchemy": WarehouseKind("sqlalchemy", _INNODB, '"dlt[sqlalchemy]" YOUR_DRIVER', indexed=True),
}


def kind_of(name: str) -> WarehouseKind:
    if name not in KINDS:
        shown = without_password(name).partition(":")[0]
        raise UsageError(
            f"dlt:{shown} is not a warehouse as it stands. {nearest(shown, KINDS)} "
            "Its credentials go in dlt's own settings."
        )
    return KINDS[name]
