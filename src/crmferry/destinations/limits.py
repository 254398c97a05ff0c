"""What a destination can hold, as data, and how rows are made to fit, so that no value costs a row or a run."""

from collections import defaultdict
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from crmferry.catalog.schema import ANY_LENGTH, UNPARSED, Column, Table, Type
from crmferry.catalog.values import read_unparsed, spell, spell_unparsed
from crmferry.errors import DestinationError

_MANY = 100_000
# The most that one cell takes up in a row, with its padding. Longer values are stored elsewhere.
_BYTES = {Type.BOOLEAN: 1, Type.DATE: 7, Type.BIGINT: 15, Type.TIMESTAMP: 15}
_LONGEST = 27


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


def fit(table: Table, rows: pa.Table, limits: Limits) -> pa.Table:
    if not limits.holds_nul:
        rows = _without_nul(table, rows)
    if limits.years:
        rows = _within_years(table, rows, *limits.years)
    names = set(rows.schema.names)
    main = [column for column in table.columns if column.source and column.part == 1 and column.name in names]
    if limits.row_bytes and len(main) > limits.safe_columns and UNPARSED.name in names:
        rows = _spilled(main, rows, limits.row_bytes, limits.safe_columns)
    if limits.longest_text:
        _refuse_long_texts(table, rows, limits.longest_text)
    return rows


def _within_years(table: Table, rows: pa.Table, first: int, last: int) -> pa.Table:
    """Other dates and times move into `_unparsed`."""
    moved: defaultdict[int, dict[str, str]] = defaultdict(dict)
    for at, (field, values) in enumerate(zip(rows.schema, rows.columns, strict=True)):
        if not pa.types.is_temporal(field.type) or values.null_count == len(values):
            continue
        years = pc.year(values)
        outside = pc.or_(pc.less(years, first), pc.greater(years, last))
        if pc.any(outside).as_py():
            name = table.by_name[field.name].property_name
            for row in pc.indices_nonzero(outside).to_pylist():
                moved[row][name] = spell(values[row].as_py())
            rows = rows.set_column(at, field, pc.if_else(outside, None, values))
    if not moved or UNPARSED.name not in rows.schema.names:
        return rows
    cells = rows[UNPARSED.name].to_pylist()
    for row, texts in moved.items():
        cells[row] = spell_unparsed(read_unparsed(cells[row]) | texts)
    return rows.set_column(
        rows.schema.get_field_index(UNPARSED.name), UNPARSED.name, pa.array(cells, pa.string())
    )


def _refuse_long_texts(table: Table, rows: pa.Table, longest: int) -> None:
    """`_unparsed` has no more room, and once such a row waited in a ledger, every later load would fail."""
    for name, values in zip(rows.schema.names, rows.columns, strict=True):
        if pa.types.is_string(values.type) and (pc.max(pc.binary_length(values)).as_py() or 0) > longest:
            source = table.by_name.get(name, UNPARSED).source
            way_out = f"--exclude-columns {table.name}.{source.name}" if source else f"--exclude {table.name}"
            raise DestinationError(
                f"{table.name}.{name} has a text of over {longest:,} bytes, which this warehouse cannot hold. "
                f"Leave it out with {way_out}."
            )


def _without_nul(table: Table, rows: pa.Table) -> pa.Table:
    """NUL becomes the replacement character, as does its escape in JSON."""
    arrays = []
    for name, values in zip(rows.schema.names, rows.columns, strict=True):
        column = table.by_name.get(name, UNPARSED)
        if column.type == Type.JSON:
            # Escaped backslashes step aside as raw NULs, which JSON never has, so that none is misread.
            for old, new in ((r"\\", "\x00"), (r"\u0000", "\ufffd"), ("\x00", r"\\")):
                values = pc.replace_substring(values, old, new)
        elif column.type == Type.TEXT and _may_hold_nul(values):
            values = pc.replace_substring(values, "\x00", "\ufffd")
        arrays.append(values)
    return pa.table(arrays, schema=rows.schema)


def _may_hold_nul(texts: pa.ChunkedArray) -> bool:
    """A look at the raw bytes, which is far cheaper than going through the values."""
    return any(b"\x00" in bytes(chunk.buffers()[2] or b"") for chunk in texts.chunks)


def _spilled(columns: list[Column], rows: pa.Table, room: int, safe: int) -> pa.Table:
    """Move the last values of a row that is too full into `_unparsed`, like others that do not fit their column."""
    filled = pa.repeat(0, rows.num_rows)
    for column in columns:
        if (values := rows[column.name]).null_count < len(values):
            filled = pc.add(filled, pc.is_valid(values).cast(pa.int64()))
    crowded = pc.indices_nonzero(pc.greater(filled, safe))
    if not len(crowded):
        return rows
    unparsed = rows[UNPARSED.name].to_pylist()
    moved: dict[str, set[int]] = {}
    # Computed values stay, since the sweep compares them in their columns.
    ranked = sorted(columns, key=lambda column: not column.computed)
    for at, row in zip(crowded.to_pylist(), rows.take(crowded).to_pylist(), strict=True):
        used, texts = 0, read_unparsed(unparsed[at])
        for column in (column for column in ranked if row[column.name] is not None):
            text = spell(row[column.name])
            used += _BYTES.get(column.type) or min(
                len(text.encode()) + (1 if column.type == Type.TEXT else 4), _LONGEST
            )
            if used > room:
                texts[column.property_name] = text
                moved.setdefault(column.name, set()).add(at)
        unparsed[at] = spell_unparsed(texts)
    arrays = dict(zip(rows.schema.names, rows.columns, strict=True))
    for name, emptied in moved.items():
        arrays[name] = pc.if_else(
            pa.array([at in emptied for at in range(rows.num_rows)]), None, arrays[name]
        )
    return pa.table(arrays | {UNPARSED.name: pa.array(unparsed, pa.string())}, schema=rows.schema)
