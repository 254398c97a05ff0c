"""Where dlt's types for Postgres would change a value."""

from dlt.destinations.impl.postgres.factory import PostgresTypeMapper


class TypeMapper(PostgresTypeMapper):
    # jsonb reorders keys, and what is read back must compare equal to what was sent.
    sct_to_unbound_dbt = {**PostgresTypeMapper.sct_to_unbound_dbt, "json": "json"}  # noqa: RUF012
