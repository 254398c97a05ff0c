"""Digests of records, by which a ledger knows what it has delivered without keeping any value."""

import hashlib
from collections.abc import Collection, Iterable

import pyarrow as pa
import pyarrow.compute as pc

from crmferry.catalog.schema import CREATED_AT, ID, SYNCED_AT, UNPARSED, UPDATED_AT, Column, Table, Type
from crmferry.destinations.base import Among, Destination

WHOLE = Column("_whole_digest", Type.BIGINT)
"""Of all the values. Null where it is not known, as in a ledger that was rebuilt."""
COMPUTED = Column("_computed_digest", Type.BIGINT)
"""Of the computed values alone, which is what a sweep reads."""
_COLUMNS = (ID, CREATED_AT, UPDATED_AT, WHOLE, COMPUTED)


def digested(table: Table) -> Table:
    """An object table, as a ledger keeps it."""
    return Table(table.name, _COLUMNS)


def of_records(table: Table, rows: pa.Table) -> pa.Table:
    """Whole records, as the rows of the digested table."""
    dates = [rows[column.name] for column in (ID, CREATED_AT, UPDATED_AT)]
    digests = [digest(rows, _whole_names(table)), digest(rows, computed_names(table))]
    return pa.table([*dates, *digests], schema=digested(table).arrow)


def computed_names(table: Table) -> list[str]:
    return [column.name for column in table.columns if column.computed and not column.ticking]


def _whole_names(table: Table) -> list[str]:
    return [column.name for column in table.columns if not column.ticking and column != SYNCED_AT]


def digest(rows: pa.Table, names: Iterable[str]) -> pa.Array:
    """Nulls are left out, so a new column changes the digests of only the records that have a value in it."""
    cells = [
        pc.binary_replace_slice(_as_text(values), 0, 0, f"{name}=")
        for name in sorted(names)
        if (values := rows[name]).null_count < len(values)
    ]
    joined = pc.binary_join_element_wise(
        rows[ID.name].cast(pa.string()), *cells, "\x1f", null_handling="skip"
    )
    hashes = (hashlib.blake2b(row, digest_size=8).digest() for row in joined.cast(pa.binary()).to_pylist())
    return pa.array(hashes, pa.binary(8)).view(pa.int64())


def _as_text(values: pa.ChunkedArray) -> pa.ChunkedArray:
    """A time goes by its number, which is ten times as quick to spell."""
    return (values.cast(pa.int64()) if pa.types.is_timestamp(values.type) else values).cast(pa.string())


def differing(db: Destination, table: Table, rows: pa.Table, ids: Collection[int]) -> set[int]:
    given = table.only(rows.schema.names)
    if given == table:
        column, names = WHOLE, _whole_names(table)
    elif (names := computed_names(table)) and names == computed_names(given):
        column = COMPUTED
    else:
        compared = set(_whole_names(given)) - {each.name for each in (*_COLUMNS, UNPARSED)}
        return set(ids) if compared else set()
    held = dict(
        zip(*db.read(Table(table.name, (ID, column)), Among(ID, ids)).to_pydict().values(), strict=True)
    )
    fresh = dict(zip(rows[ID.name].to_pylist(), digest(rows, names).to_pylist(), strict=True))
    return {id_ for id_ in ids if held.get(id_) != fresh[id_]}
