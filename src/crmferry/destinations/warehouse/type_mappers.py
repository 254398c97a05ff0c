"""Where dlt's types would change a value, or refuse it."""

from dlt.destinations.impl.clickhouse.factory import ClickHouseTypeMapper
from dlt.destinations.impl.postgres.factory import PostgresTypeMapper


class Postgres(PostgresTypeMapper):
    # jsonb reorders keys, and what is read back must compare equal to what was sent.
    sct_to_unbound_dbt = {**PostgresTypeMapper.sct_to_unbound_dbt, "json": "json"}  # noqa: RUF012


class ClickHouse(ClickHouseTypeMapper):
    # Date begins in 1970.
    sct_to_unbound_dbt = {**ClickHouseTypeMapper.sct_to_unbound_dbt, "date": "Date32"}  # noqa: RUF012
    dbt_to_sct = {**ClickHouseTypeMapper.dbt_to_sct, "Date32": "date"}  # noqa: RUF012
