"""Changes as lines of JSON."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO

import msgspec
import pyarrow as pa

from crmferry.catalog.cells import converted, for_json
from crmferry.catalog.schema import Type
from crmferry.catalog.tables import DELETED_RECORDS, SYNC_STATUS
from crmferry.catalog.values import spell
from crmferry.destinations.ledger.outlet import Change

START = b'{"op":"'
_NOT_SENT = (DELETED_RECORDS.name, SYNC_STATUS.name)  # a delete event says why, and a run alone is no change
_ROWS_AT_ONCE = 1000
_encode = msgspec.json.Encoder().encode


def batches(changes: Sequence[Change]) -> Iterator[list[bytes]]:
    """The lines, each with its line end."""
    for change in changes:
        table, head = change.table, {"op": change.op, "table": change.table.name}
        if table.name in _NOT_SENT:
            continue
        if change.op in ("reset", "schema"):
            columns = {"columns": [{"name": each.name, "type": each.type} for each in table.columns]}
            yield [
                _encode(head | (columns if change.op == "schema" else {}) | {"at": spell(change.at)}) + b"\n"
            ]
            continue
        for rows in change.rows().to_batches(_ROWS_AT_ONCE):
            yield list(_row_lines(change, rows))


def _row_lines(change: Change, rows: pa.RecordBatch) -> Iterator[bytes]:
    table, names, at = change.table, rows.schema.names, spell(change.at)
    types = (table.by_name[name].type if name in table.by_name else Type.TEXT for name in names)
    cells = [converted(values, for_json(type_)) for values, type_ in zip(rows.columns, types, strict=True)]
    for row in zip(*cells, strict=True):
        record = dict(zip(names, row, strict=True))
        key = {name: record[name] for name in table.key}
        event: dict[str, object] = {
            "op": change.op,
            "table": table.name,
            "key": key,
            "record": record,
            "at": at,
        }
        if change.op == "delete":
            event |= {
                "record": None,
                "reason": record.get("reason"),
                "merged_into": record.get("merged_into"),
            }
        yield _encode(event) + b"\n"


def write_all(stream: BinaryIO, text: bytes) -> None:
    """An unbuffered stream may take only a part at a time."""
    rest = memoryview(text)
    while rest:
        rest = rest[stream.write(rest) :]
