"""Compares the records that an audit has read with the copy's, many at a time."""

from collections.abc import Mapping, Sequence
from datetime import datetime

import pyarrow as pa

from crmferry.catalog.schema import ID
from crmferry.catalog.values import EPOCH
from crmferry.destinations.base import Among, Where
from crmferry.reading.batches import Page
from crmferry.reading.search_values import INDEX_LAG
from crmferry.reading.spans import Span
from crmferry.syncing.auditing.findings import Kind
from crmferry.syncing.copy.records import Records, dates_in, in_spans

_COMPARED_BYTES = 8 * 2**20


class Comparison:
    """Every method blocks."""

    def __init__(self, table: Records, pending: set[int]) -> None:
        self._table = table
        self._pending = pending
        self._gathered: list[pa.Table] = []
        self._covered: list[Span] = []
        self.wrong: dict[int, tuple[Kind, Sequence[str]]] = {}
        self.unseen: set[int] = set()
        """The held records that the scan has passed without seeing."""

    def take_scanned(self, pages: list[Page]) -> None:
        """Rows of long texts are gathered further as digests, since a database unpacks thousands to give a few."""
        self._gathered.append(self._table.comparable(pages))
        self._covered += (page.span for page in pages if page.span)
        if sum(rows.get_total_buffer_size() for rows in self._gathered) > _COMPARED_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._gathered:
            self._compare(pa.concat_tables(self._gathered), in_spans(self._covered))
            self._gathered, self._covered = [], []

    def take_asked(self, page: Page) -> None:
        self._compare(self._table.comparable([page]), Among(ID, page.ids))

    def _compare(self, rows: pa.Table, where: Where) -> None:
        fresh, held, pending = set(rows[ID.name].to_pylist()), self._table.dates(where), self._pending
        pending.update(edited_since(self._table, rows, held))
        self.unseen.update(held.keys() - fresh)
        self.wrong.update(dict.fromkeys(fresh - held.keys() - pending, ("missing", ())))
        for id_, columns in self._table.differing(rows, (fresh & held.keys()) - pending).items():
            self.wrong[id_] = "different", columns


def is_since_sync(table: Records, id_: int, at: datetime) -> bool:
    """Whether the last sync could not have known that the record came or went at this time.

    Search may have shown it too late. That is no excuse if the record's range has been listed since.
    """
    state = table.state
    if state.watermark is None:
        return False
    if state.half_loaded:
        return at >= state.watermark
    return at >= min(state.watermark, max(state.watermark - INDEX_LAG, state.checked_at(id_)))


def edited_since(table: Records, rows: pa.Table, held: Mapping[int, datetime | None]) -> set[int]:
    """The records that were created or edited since the last sync."""
    synced = table.state.watermark or EPOCH + INDEX_LAG

    def is_later(id_: int, date: datetime) -> bool:
        if id_ not in held:
            return is_since_sync(table, id_, date)
        # An edit from just before the last sync may not have reached search in time for it.
        return date > max(held[id_] or date, synced - INDEX_LAG)

    return {id_ for id_, date in dates_in(rows).items() if date and is_later(id_, date)}
