"""The tables as Postgres has them, and how SQL refers to their cells. A user's own may have other types."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from psycopg import sql

from crmferry.catalog.schema import PRECISION, SCALE, Column, Table, Type
from crmferry.destinations.base import Among, Comments, Filled, Where, is_marked
from crmferry.destinations.long_texts import hashed_sql
from crmferry.destinations.postgres.server import Server

# As Postgres spells them, without their modifiers.
_TYPES = {
    Type.TEXT: "text",
    Type.DECIMAL: "numeric",
    Type.BIGINT: "bigint",
    Type.BOOLEAN: "boolean",
    Type.DATE: "date",
    Type.TIMESTAMP: "timestamp with time zone",
    Type.JSON: "jsonb",
}
_RELATIONS = """
    SELECT relname,
           array_agg(attname::text ORDER BY attnum),
           array_agg(format_type(atttypid, -1) ORDER BY attnum),
           array_agg(description ORDER BY attnum),
           relkind IN ('r', 'p') AND NOT relrowsecurity AND NOT relhasrules,
           EXISTS (SELECT FROM pg_index WHERE indrelid = class.oid AND indisprimary)
    FROM pg_class AS class
    JOIN pg_namespace AS namespace ON namespace.oid = relnamespace
    JOIN pg_attribute ON attrelid = class.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_description ON (classoid, objoid, objsubid) = (class.tableoid, class.oid, attnum)
    WHERE nspname = %s AND relkind IN ('r', 'p', 'v', 'm', 'f')
    GROUP BY class.oid, relname, relkind, relrowsecurity, relhasrules
"""


def quote(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def declared(type_: Type) -> str:
    return f"numeric({PRECISION},{SCALE})" if type_ == Type.DECIMAL else _TYPES[type_]


def definitions(columns: Sequence[Column]) -> str:
    return ", ".join(f"{quote(column.name)} {declared(column.type)}" for column in columns)


@dataclass(frozen=True)
class Relation:
    """Statements call it `held`, and the rows that are being written `given`."""

    name: str
    """Quoted, and with its schema."""
    types: dict[str, str]
    comments: Comments
    marked: bool
    """Whether it is recorded as crmferry's."""
    plain: bool
    """Whether it is a table without rules or row security, which COPY does not heed."""
    has_primary_key: bool

    @cached_property
    def _by_lower_case(self) -> dict[str, str]:
        return {name.lower(): name for name in self.types}

    def spelling(self, column: Column) -> str:
        """Its name here, where the case may differ."""
        name = column.name
        return name if name in self.types else self._by_lower_case.get(name.lower(), name)

    def _type(self, column: Column) -> str:
        return self.types.get(self.spelling(column), _TYPES[column.type])

    def takes_copy_of(self, table: Table) -> bool:
        return self.plain and all(self._type(column) == _TYPES[column.type] for column in table.columns)

    def names(self, table: Table) -> str:
        return ", ".join(quote(self.spelling(column)) for column in table.columns)

    def held(self, column: Column) -> str:
        return quote("held", self.spelling(column))

    def text(self, column: Column) -> str:
        return f"{self.held(column)}::text"

    def hashed(self, column: Column) -> str:
        cell = self.text(column)
        sha256 = f"encode(sha256(convert_to({cell}, 'UTF8')), 'hex')"
        return hashed_sql(column, cell, size=f"octet_length({cell})", sha256=sha256)

    def comparable(self, column: Column) -> str:
        """The held cell in our type, which decides its order."""
        return f"{self.held(column)}::{_TYPES[column.type]}"

    def given(self, column: Column) -> str:
        """The given cell in the held one's type."""
        return f"{quote('given', column.name)}::{self._type(column)}"

    def same_key(self, table: Table) -> str:
        return " AND ".join(
            f"{self.held(each)} = {self.given(each)}" for each in table.only(table.key).columns
        )

    def matching(self, where: Sequence[Where]) -> str:
        return f"FROM {self.name} AS held WHERE {' AND '.join(map(self._condition, where)) or 'true'}"

    def _condition(self, where: Where) -> str:
        if isinstance(where, Filled):
            return where.sql(self.held)
        column = where.column
        if isinstance(where, Among):
            values = f"{sql.quote(list(where.values))}::{_TYPES[column.type]}[]"
            return f"{self.held(column)} = ANY ({values}::{self._type(column)}[])"
        return where.sql(self.comparable(column), sql.quote)


def relations_in(server: Server, schema: str) -> dict[str, Relation]:
    found = {}
    for name, columns, types, texts, plain, keyed in server.query(_RELATIONS, schema):
        typed, comments = dict(zip(columns, types, strict=True)), dict(zip(columns, texts, strict=True))
        found[name] = Relation(quote(schema, name), typed, comments, is_marked(name, comments), plain, keyed)
    return found
