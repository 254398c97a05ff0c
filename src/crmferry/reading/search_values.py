"""Whether the values that search returns can be kept, which saves two batch reads for each page."""

from collections.abc import Sequence
from datetime import timedelta

from crmferry.catalog.schema import Type
from crmferry.catalog.values import parse
from crmferry.hubspot.client import Client
from crmferry.hubspot.records import Record
from crmferry.reading.batches import Shape

INDEX_LAG = timedelta(hours=1)
"""How far behind search is allowed to be. The worst report is ten minutes."""
_TRIES = 5


class SearchValues:
    """HubSpot does not promise that search has every value, so its first pages are checked."""

    def __init__(self, client: Client, shape: Shape, allowed: bool) -> None:
        self._client = client
        self._shape = shape
        self._tries = 0
        self.trusted: bool | None = None if allowed and not shape.history else False

    @property
    def names(self) -> list[str]:
        """The properties worth asking search for."""
        return [] if self.trusted is False else self._shape.names

    def can_keep(self, record: Record) -> bool:
        """A record that changed lately is reread anyway, in case its date is newer than its values."""
        if not self.trusted or record.updated_at is None:
            return False
        return bool(parse(record.updated_at, Type.TIMESTAMP) < self._client.now() - INDEX_LAG)

    def check(self, searched: Sequence[Record], read: Sequence[Record]) -> None:
        """Settle whether to trust search, if these records' values from both sources are enough to tell."""
        if self.trusted is not None:
            return
        by_id = {record.id: record for record in searched}
        pairs = [
            (by_id[record.id].properties, record.properties)
            for record in read
            if by_id[record.id].updated_at == record.updated_at
        ]
        computed = []
        for column in self._shape.columns:
            name = column.property_name
            values = [(found.get(name) or None, true.get(name) or None) for found, true in pairs]
            if any(bool(found) != bool(true) if column.ticking else found != true for found, true in values):
                self.trusted = False
                return
            if column.computed:
                computed.append(any(true for _, true in values))
        # Agreeing on nulls would not show that search has computed values.
        self._tries += 1
        if pairs and (not computed or any(computed)):
            self.trusted = True
        elif self._tries == _TRIES:
            self.trusted = False
