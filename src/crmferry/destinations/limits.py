"""What a destination can hold, as data, and how a table is made to fit."""

from dataclasses import dataclass

from crmferry.catalog.columns import ANY_LENGTH
from crmferry.catalog.schema import ID, SYNCED_AT, Table

_MANY = 100_000


@dataclass(frozen=True)
class Limits:
    longest_name: int = ANY_LENGTH
    """In bytes."""
    plain_names: bool = False
    """Whether a column's name must be lower-case letters, digits and underscores, and begin with no underscore."""
    reserved_names: tuple[str, ...] = ()
    safe_columns: int = _MANY
    """So many properties fit in a row, whatever their values."""
    usual_columns: int = _MANY
    """So many fit unless nearly all are filled. A table of no more stays in one piece."""
    row_bytes: int | None = None
    """The room in a row, where a long value takes up only the pointer to it."""
    holds_nul: bool = True
    longest_text: int | None = None
    """In bytes."""
    years: tuple[int, int] | None = None
    """The first and the last that a date or a time can be in."""


# A row has 8,160 bytes. Its header and our own columns take under 200, and a property at most 27.
POSTGRES = Limits(
    longest_name=63,
    reserved_names=("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"),
    safe_columns=290,
    usual_columns=500,
    row_bytes=7900,
    holds_nul=False,
)


def part_name(table: str, part: int) -> str:
    """The properties that a table has no room for are in further tables, with the same ids."""
    return table if part == 1 else f"{table}__{part}"


def whole_name(name: str) -> str:
    """The table that this one is a part of, or else itself."""
    stem, separator, part = name.rpartition("__")
    return stem if separator and part.isdecimal() and len(part) <= 2 else name  # not contacts__2026


def parts(table: Table) -> list[Table]:
    """The stored tables that hold these columns. The first is the table itself."""
    numbers = sorted({1, *(column.part for column in table.columns)})
    own = {number: tuple(column for column in table.columns if column.part == number) for number in numbers}
    return [
        Table(part_name(table.name, number), own[number] if number == 1 else (ID, *own[number]), table.key)
        for number in numbers
    ]


def with_stamp(part: Table) -> Table:
    return part if SYNCED_AT.name in part.by_name else Table(part.name, (*part.columns, SYNCED_AT), part.key)
