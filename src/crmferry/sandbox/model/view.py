"""Property values as a read shows them."""

from collections.abc import Iterable

from ..times import iso, parse_time
from .row import Row
from .table import RowTable


class RowView:
    """The chosen properties of a table at one instant: set up once, then applied to many rows."""

    def __init__(self, table: RowTable, names: Iterable[str], now: int, dates_as_epoch: bool) -> None:
        self._table = table
        self._now = now
        always = ("hs_object_id", table.type.created, table.type.modified)
        self.properties = [
            table.properties[name] for name in sorted({*names, *always} & table.properties.keys())
        ]
        self._blank: dict[str, str | None] = {each.name: None for each in self.properties}
        self._ticking = [each.name for each in self.properties if each.ticks]
        self._dates = [each.name for each in self.properties if dates_as_epoch and each.type == "date"]

    def values(self, row: Row) -> dict[str, str | None]:
        values = self._blank.copy()
        stored = self._table.stored(row)
        for name in stored.keys() - values.keys():
            del stored[name]
        values.update(stored)
        values["hs_object_id"] = str(row.id)
        values[self._table.type.created] = iso(row.created)
        values[self._table.type.modified] = iso(row.updated)
        for name in self._ticking:
            if name not in stored:
                values[name] = str(max(0, self._now - row.created))
        for name in self._dates:
            if (ms := parse_time(values[name] or "")) is not None:
                values[name] = str(ms)
        return values
