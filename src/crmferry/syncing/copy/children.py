"""A table of the copy that is read one parent at a time."""

from collections.abc import Collection

from crmferry.catalog.schema import Column
from crmferry.destinations.base import Among, Where, Within
from crmferry.reading.children import Family, Stretch
from crmferry.reading.redacting import redacted
from crmferry.syncing.copy.store import RowDiff, Store
from crmferry.syncing.state import TableState


class Children:
    def __init__(self, store: Store, family: Family) -> None:
        self.store = store
        self.family = family
        self.name = family.table.name
        self.sizes: dict[str, int | None] = {}
        """The parents that HubSpot has now, once this run has asked."""
        self.table = store.migrated(family.table)
        self._seen: dict[tuple[str, object], set[str]] = {}
        """The keys that a read from the newest row has met, by the parent and the place that it has got to."""

    @property
    def state(self) -> TableState:
        return self.store.state.tables[self.name]

    def diff(self, stretch: Stretch) -> RowDiff:
        order = self.family.order
        within: Where = Within(order, [(stretch.lo, stretch.hi)])
        # In a user's own table, only keys may tell the rows apart.
        if order not in self.table.columns or not stretch.whole:
            key = self.table.by_name[self.table.key[-1]]
            within = Among(key, self._answered_for(stretch, key))
        rows = redacted(stretch.rows, self.state.withheld)
        return self.store.diff(self.table, rows, self._of([stretch.parent]), within)

    def _answered_for(self, stretch: Stretch, key: Column) -> set[str]:
        """The stretch's own keys, and at the end of a whole read, those of the rows that it never met."""
        keys, parent = set(stretch.rows[key.name].to_pylist()), stretch.parent
        seen = set() if stretch.hi is None else self._seen.pop((parent, stretch.hi), None)
        if seen is None or not stretch.whole:
            return keys
        if stretch.lo is not None:
            seen |= keys
            self._seen[parent, stretch.lo] = seen
            return keys
        held = self.store.destination.read(self.table.only([key.name]), self._of([parent]))
        return keys | (set(held[key.name].to_pylist()) - seen)

    def apply(self, stretches: list[Stretch]) -> None:
        self.store.mend([RowDiff.joined(self.table, map(self.diff, stretches))])

    def held(self, parent: str) -> int:
        return self.store.destination.count(self.table, self._of([parent]))

    def orphans(self) -> RowDiff:
        """The rows whose parent HubSpot no longer has."""
        gone = self.state.parents.keys() - self.sizes.keys()
        return self.store.diff(self.table, self.table.rows(()), self._of(gone))

    def _of(self, parents: Collection[str]) -> Among:
        return Among(self.family.table.columns[0], parents)
