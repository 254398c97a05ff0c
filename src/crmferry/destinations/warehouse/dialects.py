"""dlt's destinations, adjusted where its types or its literals would change a value, or refuse it."""

from decimal import Decimal
from typing import Any

from dlt.common.data_writers.escape import escape_mssql_literal, escape_redshift_literal
from dlt.common.destination import Destination
from dlt.destinations.impl.clickhouse.factory import ClickHouseTypeMapper
from dlt.destinations.impl.postgres.factory import PostgresTypeMapper

from crmferry.destinations.warehouse.kinds import WarehouseKind

# dlt empties the tables there, and its usual name is one that people give to schemas of their own.
_STAGING = "%s_crmferry_staging"
_SHORT_TEXT = 2000  # letters, which may take two of SQL Server's 4,000 places each


def destination_of(kind: WarehouseKind) -> Any:
    options: dict[str, Any] = {"staging_dataset_name_layout": _STAGING}
    match kind.destination:
        case "sqlalchemy":
            from crmferry.destinations.warehouse.mysql import sqlalchemy

            return sqlalchemy(create_primary_keys=True, **options)
        case "postgres":
            options["type_mapper"] = _PostgresTypes
        case "clickhouse":
            options["type_mapper"] = _ClickHouseTypes
        case "mssql":
            options["escape_literal"] = _mssql_literal
        case "redshift":
            options["escape_literal"] = _redshift_literal
        case "duckdb":
            options["max_parallel_load_jobs"] = 1
        case "filesystem":
            options["layout"] = "{table_name}/{load_id}.{file_id}.{ext}"
    return Destination.from_reference(kind.destination, **options)


class _PostgresTypes(PostgresTypeMapper):
    # jsonb reorders keys, and what is read back must compare equal to what was sent.
    sct_to_unbound_dbt = {**PostgresTypeMapper.sct_to_unbound_dbt, "json": "json"}  # noqa: RUF012


class _ClickHouseTypes(ClickHouseTypeMapper):
    # Date begins in 1970.
    sct_to_unbound_dbt = {**ClickHouseTypeMapper.sct_to_unbound_dbt, "date": "Date32"}  # noqa: RUF012
    dbt_to_sct = {**ClickHouseTypeMapper.dbt_to_sct, "Date32": "date"}  # noqa: RUF012


def _redshift_literal(value: object) -> object:
    return f"{value:f}" if isinstance(value, Decimal) else escape_redshift_literal(value)


def _mssql_literal(value: object) -> object:
    """One number with an exponent, such as 0E-9, would make floats of its whole column."""
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, str) and len(value) > _SHORT_TEXT:
        # dlt joins a text's lines with +, which cuts the result unless one side has no limit.
        return f"CAST(N'' AS nvarchar(max)) + {escape_mssql_literal(value)}"
    return escape_mssql_literal(value)
