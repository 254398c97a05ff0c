"""A table of the copy that is read one parent at a time."""

from collections.abc import Collection

from crmferry.destinations.base import Among, Where, Within
from crmferry.reading.children import Family, Stretch
from crmferry.syncing.copy.store import RowDiff, Store
from crmferry.syncing.copy.submissions import redacted
from crmferry.syncing.state import TableState


class Children:
    def __init__(self, store: Store, family: Family) -> None:
        self.store = store
        self.family = family
        self.name = family.table.name
        self.sizes: dict[str, int | None] = {}
        """The parents that HubSpot has now, once this run has asked."""
        self.table = store.migrated(family.table)

    @property
    def state(self) -> TableState:
        return self.store.state.tables[self.name]

    def diff(self, stretch: Stretch) -> RowDiff:
        order = self.family.order
        within: Where = Within(order, [(stretch.lo, stretch.hi)])
        # In a user's own table, only keys may tell the rows apart.
        if order not in self.table.columns or not stretch.whole:
            key = self.table.by_name[self.table.key[-1]]
            within = Among(key, stretch.rows[key.name].to_pylist())
        rows = redacted(stretch.rows, self.state.withheld)
        return self.store.diff(self.table, rows, self._of([stretch.parent]), within)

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
