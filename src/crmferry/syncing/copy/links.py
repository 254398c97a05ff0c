"""One links table of the copy."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from crmferry.catalog.cells import tuples
from crmferry.catalog.tables import links_table
from crmferry.destinations.base import Among
from crmferry.hubspot.types import ObjectType
from crmferry.reading.links import LinkPage
from crmferry.reading.spans import Span
from crmferry.syncing.copy.records import Records, in_spans
from crmferry.syncing.copy.store import RowDiff, Store
from crmferry.syncing.state import TableState


@dataclass
class LinksRead:
    page: LinkPage
    due: Sequence[tuple[int, str]] = ()
    """The entries of the queue that this answers."""
    tell_other_ends: bool = True

    @property
    def nbytes(self) -> int:
        return self.page.nbytes


class Links:
    def __init__(self, store: Store, source: Records, types: Mapping[str, ObjectType]) -> None:
        self.store = store
        self.source = source
        self.name = source.type.links_table
        self._types = types
        self.unread: set[str] = set()
        """The tables that this run could not read all links to."""
        self.table = store.migrated(links_table(self.name))

    @property
    def state(self) -> TableState:
        return self.store.state.tables[self.name]

    def held_ends(self, span: Span) -> tuple[set[int], set[str]]:
        """The records in the span that have links in the copy, and the tables that those lead to."""
        ends = self.table.only(["from_id", "to_table"])
        rows = self.store.destination.read(ends, in_spans([span], ends.by_name["from_id"]))
        return set(rows["from_id"].to_pylist()), set(rows["to_table"].unique().to_pylist())

    def diff(self, page: LinkPage) -> RowDiff:
        ids = set().union(*page.answered.values())
        held = tuples(self.store.destination.read(self.table, Among(self.table.by_name["from_id"], ids)))
        width = len(self.table.columns)  # a user's own table may lack the label, which comes last
        answered = (link for link in held if link[0] in page.answered.get(link[1], ()))
        return RowDiff.between(self.table, (link[:width] for link in page.rows), answered)

    def apply(self, reads: list[LinksRead]) -> None:
        for tell in (False, True):
            if pages := [read.page for read in reads if read.tell_other_ends == tell]:
                self._mend(self.diff(_latest(pages)), tell)
        self.store.unqueue(self.name, [entry for read in reads for entry in read.due])

    def _mend(self, diff: RowDiff, tell_other_ends: bool) -> None:
        self.store.mend([diff])
        if not tell_other_ends:
            return
        # HubSpot gives no inverse type ids, so the other table has to read its own side.
        ends: defaultdict[str, set[int]] = defaultdict(set)
        for _, to_table, to_id, *_ in diff.rows:
            ends[to_table].add(to_id)
        for to_table, ids in ends.items():
            if other := self._types.get(to_table):
                self.store.queue(other.links_table, ids, self.source.type.table)


def _latest(pages: Sequence[LinkPage]) -> LinkPage:
    """The pages as one. Where two answer for the same record, the later is right."""
    result = LinkPage()
    for page in reversed(pages):
        result.rows += (link for link in page.rows if link[0] not in result.answered.get(link[1], ()))
        for target, ids in page.answered.items():
            result.answered.setdefault(target, set()).update(ids)
    return result
