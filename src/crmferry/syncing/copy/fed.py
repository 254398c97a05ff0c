"""Follows one type's records for a table that is worked out from them. It keeps only their ids and dates."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from crmferry.catalog.schema import ID, Column
from crmferry.destinations.base import Among, Where
from crmferry.reading.batches import Page, Shape
from crmferry.reading.feeds import Feed
from crmferry.syncing.copy.departures import Departure, drop_events, index_name
from crmferry.syncing.copy.records import Records, rows_of
from crmferry.syncing.copy.store import RowDiff, Store


class Fed(Records):
    def __init__(self, store: Store, feed: Feed, columns: Sequence[Column]) -> None:
        super().__init__(store, feed.type, index_name(feed.table, feed.type), columns)
        self.feed = feed
        self.shape = Shape(columns, feed.shape.history) if feed.only_grows else feed.shape
        self.fed = store.migrated(feed.table)

    @property
    def _own(self) -> Where:
        return Among(self.feed.owner, [self.feed.label])

    def diff(self, pages: Sequence[Page], ids: Collection[int]) -> RowDiff:
        """How the rows of these records differ from what the pages give."""
        rows = rows_of(self.feed.rows(pages), ids)
        diff = self.store.diff(self.fed, rows, self._own, Among(ID, ids))
        return RowDiff(diff.table, diff.missing, diff.different, []) if self.feed.only_grows else diff

    def strays(self, *where: Where) -> set[int]:
        """The records that have rows, among these ids."""
        rows = self.store.destination.read(self.fed.only([ID.name]), self._own, *where)
        return set(rows[ID.name].to_pylist())

    def holding(self, ids: Collection[int]) -> Collection[int]:
        return self.strays(Among(ID, ids)).union(super().holding(ids))

    def _changed(self, ids: Iterable[int]) -> None:
        """Links follow the type's own table."""

    def _took(self, pages: Sequence[Page], current: Collection[int]) -> None:
        if current:
            self.store.mend([self.diff(pages, current)])

    def _retire(self, left: Mapping[int, Departure]) -> None:
        if left:
            drop_events(self.store, self.type, left)
