"""Makes pages of what a list or a search has found, with a batch read of the values that are missing or in doubt."""

from array import array
from collections.abc import Sequence
from functools import partial

from crmferry import tasks
from crmferry.hubspot.client import Client
from crmferry.hubspot.records import MERGED_IDS, Record
from crmferry.hubspot.types import ObjectType
from crmferry.reading.batches import Page, Shape
from crmferry.reading.by_id import read_by_id
from crmferry.reading.search_values import RecycleBin, SearchValues
from crmferry.reading.spans import Span


class Completer:
    """It empties the lists that it is given: decoded records are large, and must not outlive their page."""

    def __init__(
        self,
        client: Client,
        object_type: ObjectType,
        shape: Shape,
        *,
        batch_size: int,
        may_lag: bool,
        confirms: bool,
    ) -> None:
        reads = shape.names or shape.history or confirms
        self.names = list(dict.fromkeys([*shape.names, MERGED_IDS])) if reads else []
        """The properties to ask for."""
        self.search_values = SearchValues(client, shape, may_lag)
        self.bin = RecycleBin(client, object_type)
        self.unanswered: list[int] = []
        self.unconfirmed = array("q")
        """The records whose values were kept on search's word."""
        self._shape = shape
        self._batch_size = batch_size
        self._read = partial(read_by_id, client, object_type, properties=self.names, history=shape.history)

    async def listed(self, found: list[Record], span: Span, *, valued: bool) -> Page:
        inside = _inside(found, span)
        return await self._page(inside, span, [] if valued else list(inside))

    async def searched(self, found: list[Record], span: Span, *, valued: bool) -> Page:
        inside, values = _inside(found, span), self.search_values
        if not valued:
            return await self._page(inside, span, list(inside) if self.names else [])
        if values.trusted:
            # Search goes on showing deleted records for a while, so nothing is kept until the bin is known.
            await self.bin.read_on()
            if self.bin.whole is False or self.bin.lately.intersection(inside):
                values.trusted = False
        kept = {id_ for id_, record in inside.items() if self.bin.whole and values.can_keep(record)}
        self.unconfirmed.extend(kept)
        return await self._page(inside, span, [id_ for id_ in inside if id_ not in kept], checks=True)

    def _lacks_values(self, record: Record) -> bool:
        return record.hollow or (bool(self._shape.history) and record.history is None)

    async def _page(
        self, inside: dict[int, Record], span: Span, doubted: Sequence[int], *, checks: bool = False
    ) -> Page:
        if self.names and (hollow := [id_ for id_, record in inside.items() if self._lacks_values(record)]):
            doubted = list(dict.fromkeys([*doubted, *hollow]))
        if doubted:
            answers = await tasks.gather(map(self._read, tasks.chunks(doubted, self._batch_size)))
            self.unanswered += (id_ for answer in answers for id_ in answer.unanswered)
            fresh = {each.id: each for answer in answers for each in answer.records if each.id in inside}
            if checks:
                searched = [inside[id_] for id_ in doubted]
                self.search_values.check_lag(searched, fresh)
                self.search_values.check(list(inside.values()), list(fresh.values()))
            for id_ in doubted:
                del inside[id_]
            inside = dict(sorted((inside | fresh).items()))
        return self._shape.page(list(inside.values()), span)


def _inside(found: list[Record], span: Span) -> dict[int, Record]:
    inside = {record.id: record for record in found if span.holds(record.id)}
    found.clear()
    return inside
