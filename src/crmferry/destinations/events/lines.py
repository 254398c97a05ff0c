"""Changes as lines of JSON. They are put together in Arrow, a column at a time, and never as Python rows."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, groupby

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from crmferry.catalog.schema import Type
from crmferry.catalog.tables import DELETED_RECORDS, SYNC_STATUS
from crmferry.catalog.values import spell
from crmferry.destinations.events.cells import json_columns
from crmferry.destinations.ledger.outbox import TableChange

START = b'{"op":"'
_NOT_SENT = (DELETED_RECORDS.name, SYNC_STATUS.name)  # a delete event says why, and a run alone is no change
_WHY = {"reason": Type.TEXT, "merged_into": Type.BIGINT}
_CELLS_AT_ONCE = 400_000

Fragments = list[str | pa.Array]
"""Pieces of JSON to be joined. A text is the same in every line, and an array has a piece for each."""


def makes_events(change: TableChange) -> bool:
    return change.table.name not in _NOT_SENT


def batches(changes: Sequence[TableChange]) -> Iterator[list[bytes]]:
    """The lines, each with its line end."""
    for change in filter(makes_events, changes):
        if change.op == "reset":
            yield _lines(change, {})
        elif change.op == "schema":
            columns = [{"name": each.name, "type": each.type} for each in change.table.columns]
            yield _lines(change, {"columns": _constant(columns)})
        else:
            for rows in change.rows().to_batches(max(1, _CELLS_AT_ONCE // len(change.table.columns))):
                yield _lines(change, _row_fields(change, rows))


def _row_fields(change: TableChange, rows: pa.RecordBatch) -> dict[str, Fragments]:
    table, null = change.table, _constant(None)
    types = {column.name: column.type for column in table.columns}
    spelled = json_columns(rows, types | _WHY if change.op == "delete" else types)
    cells = {name: [spelled[name]] if name in spelled else null for name in rows.schema.names}
    key = _object({name: cells[name] for name in table.key})
    if change.op == "upsert":
        return {"key": key, "record": _object(cells)}
    return {"key": key, "record": null} | {name: cells.get(name, null) for name in _WHY}


def _lines(change: TableChange, fields: Mapping[str, Fragments]) -> list[bytes]:
    head = {"op": _constant(change.op), "table": _constant(change.table.name)}
    fragments = [*_object({**head, **fields, "at": _constant(spell(change.at))}), "\n"]
    pieces: Fragments = []
    for constant, run in groupby(fragments, lambda each: isinstance(each, str)):
        neighbours = list(run)
        pieces += ["".join(neighbours)] if constant else neighbours
    if len(pieces) == 1:
        return [pieces[0].encode()]
    lines = pc.binary_join_element_wise(*pieces, "", null_handling="replace", null_replacement="null")
    return list(lines.cast(pa.binary()).to_pylist())


def _object(fields: Mapping[str, Fragments]) -> Fragments:
    members = [*chain.from_iterable([",", *_constant(name), ":", *value] for name, value in fields.items())]
    return ["{", *members[1:], "}"]


def _constant(value: object) -> Fragments:
    return [msgspec.json.encode(value).decode()]
