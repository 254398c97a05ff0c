"""Reduces changes to the last for each key, with only the keys and one change's rows in memory."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from crmferry.catalog.schema import Table
from crmferry.destinations.ledger.outbox import TableChange, since_last_reset

_MOST_KEYS = 1_000_000


class NetChange:
    """What some changes to one table amount to."""

    def __init__(self, changes: Sequence[TableChange]) -> None:
        self.table = changes[-1].table
        key = list(self.table.key)
        changes = [change for change in changes if change.op in ("upsert", "delete") and change.size]
        keys = pa.concat_tables(
            [self.table.arrow.empty_table().select(key), *(change.rows().select(key) for change in changes)]
        )
        places = pa.arange(0, keys.num_rows)
        last = keys.append_column("_at", places).group_by(key).aggregate([("_at", "max")])["_at_max"]
        stands = pc.is_in(places, last.combine_chunks())
        self._upserts: list[tuple[TableChange, pa.Array]] = []
        deleted, start = [keys.slice(0, 0)], 0
        for change in changes:
            mask = stands.slice(start, change.size)
            if change.op == "delete":
                deleted.append(keys.slice(start, change.size).filter(mask))
            elif mask.true_count:
                self._upserts.append((change, mask))
            start += change.size
        self.deleted = pa.concat_tables(deleted)

    @property
    def has_rows(self) -> bool:
        return bool(self._upserts)

    @cached_property
    def filled(self) -> set[str]:
        """The columns that its rows have. A removed property's is not among them."""
        return {name for change, _ in self._upserts for name in change.names()}

    def rows(self, part: Table) -> Iterator[pa.Table]:
        for change, mask in self._upserts:
            yield padded(part, change.rows()).filter(mask)

    def untouched(self, keys: pa.Table) -> pa.Table:
        """Those of these keys that no row is written for."""
        for written in self.rows(self.table.only(self.table.key)):
            keys = keys.join(written, list(self.table.key), join_type="left anti")
        return keys


def padded(table: Table, rows: pa.Table) -> pa.Table:
    """The rows in the table's columns, with nulls in those that they lack."""
    given = set(rows.schema.names)
    columns = [
        rows[field.name] if field.name in given else pa.nulls(rows.num_rows, field.type)
        for field in table.arrow
    ]
    return pa.table(columns, schema=table.arrow)


def packages(changes: Sequence[TableChange]) -> Iterator[list[NetChange]]:
    """As few as memory allows."""
    by_table: defaultdict[str, list[TableChange]] = defaultdict(list)
    size = 0
    for change in since_last_reset(changes):
        by_table[change.table.name].append(change)
        size += change.size
        if size >= _MOST_KEYS or change is changes[-1]:
            yield [NetChange(each) for each in by_table.values()]
            by_table, size = defaultdict(list), 0
