"""Where dlt would spell a value in an INSERT so that the warehouse changes it."""

from decimal import Decimal

from dlt.common.data_writers.escape import escape_mssql_literal, escape_redshift_literal

_SHORT_TEXT = 2000  # letters, which may take two of SQL Server's 4,000 places each


def redshift(value: object) -> object:
    return f"{value:f}" if isinstance(value, Decimal) else escape_redshift_literal(value)


def mssql(value: object) -> object:
    """One number with an exponent, such as 0E-9, would make floats of its whole column."""
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, str) and len(value) > _SHORT_TEXT:
        # dlt joins a text's lines with +, which cuts the result unless one side has no limit.
        return f"CAST(N'' AS nvarchar(max)) + {escape_mssql_literal(value)}"
    return escape_mssql_literal(value)
