"""Long texts as their digests, so that thousands of records can be compared at once."""

import hashlib

import pyarrow as pa
import pyarrow.compute as pc

from crmferry.catalog.schema import Column, Table, Type

_LONGEST_WHOLE = 1000
_MARK = "sha256 of a long text: "


def hashed_sql(column: Column, cell: str, *, size: str, sha256: str) -> str:
    """`hashed` in SQL. `size` gives the cell's bytes, and `sha256` its digest in hexadecimal."""
    if column.type != Type.TEXT:
        return cell
    return f"CASE WHEN {size} > {_LONGEST_WHOLE} THEN '{_MARK}' || {sha256} ELSE {cell} END"


def hashed(table: Table, rows: pa.Table) -> pa.Table:
    """The rows, which may lack some of the table's columns, with a digest for each long text."""
    names = [column.name for column in table.only(rows.schema.names).columns if column.type == Type.TEXT]
    # All the columns as one, since each call into Arrow waits for the interpreter's lock.
    texts = pa.chunked_array([chunk for name in names for chunk in rows[name].chunks], pa.string())
    is_long = pc.greater(pc.binary_length(texts), _LONGEST_WHOLE).combine_chunks().fill_null(False)
    if not is_long.true_count:
        return rows
    long = texts.filter(is_long).cast(pa.binary())
    digests = pa.array(_MARK + hashlib.sha256(text.as_buffer()).hexdigest() for text in long)
    texts = pc.replace_with_mask(texts, is_long, digests)
    columns = {name: texts.slice(at * len(rows), len(rows)) for at, name in enumerate(names)}
    return pa.table([columns.get(name, rows[name]) for name in rows.schema.names], schema=rows.schema)
