"""The links that records have, and adding to them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.hubspot import associations
from crmferry.hubspot.associations import LinkType, Target
from crmferry.hubspot.records import Record
from crmferry.hubspot.types import ObjectType
from crmferry.hubspot.writes import Answer
from crmferry.pushing.fields import RowError
from crmferry.pushing.plan import Link, Write
from crmferry.pushing.records.table import ObjectTable, describe_link
from crmferry.pushing.sending import Operation, Outcome, Sorted

PRIMARY = "primary"
"""The premise of a new link that names the primary one which its record had."""
Existing = Mapping[tuple[int, str], Sequence[Target]]
"""By record id and target table."""


async def read_existing(catalog: Catalog, source: ObjectType, wanted: Iterable[tuple[int, str]]) -> Existing:
    """The links of these records to these tables. A pair that HubSpot gave no answer for is left out."""
    by_table = defaultdict(set)
    for id_, table in wanted:
        by_table[table].add(id_)
    existing = {}

    async def read(table: str, ids: Sequence[int]) -> None:
        found = await associations.read(catalog.client, source, await catalog.type_of(table), ids)
        existing.update({(id_, table): targets for id_, targets in found.items()})

    await tasks.gather(
        read(table, part)
        for table, ids in by_table.items()
        for part in tasks.chunks(sorted(ids), associations.BATCH)
    )
    return existing


async def read_comparable(table: ObjectTable, records: Iterable[Record], writes: Iterable[Write]) -> Existing:
    """The links of these records to every table that the writes link to."""
    others = {link.table for write in writes for link in write.links}
    wanted = ((record.id, other) for record in records for other in others)
    return await read_existing(table.catalog, table.type, wanted)


def types_between(link: Link, existing: Sequence[Target]) -> list[LinkType]:
    """The types that the link's two ends are already linked by."""
    return [kind for target in existing if target.id == link.id for kind in target.types]


def lacking(link: Link, existing: Sequence[Target]) -> Link | None:
    """What of a link is not there yet."""
    has = {kind.key for kind in types_between(link, existing)}
    types = tuple(kind for kind in link.types if kind.key not in has and (kind.label or not has))
    return replace(link, types=types) if types else None


def _primary(existing: Sequence[Target]) -> int | None:
    return next((each.id for each in existing if any(kind.primary for kind in each.types)), None)


def still_needed(id_: int, links: Iterable[Link], existing: Existing) -> list[Link]:
    needed = []
    for link in links:
        there = existing.get((id_, link.table), ())
        lacks = lacking(link, there)
        if lacks is None:
            continue
        primary = _primary(there)
        if primary and any(kind.primary for kind in lacks.types):
            raise RowError(f"Its primary link to {link.table} is {primary}, and a push never replaces that.")
        needed.append(lacks)
    return needed


class OnLinks(Operation):
    """Each write is one link, and those of a batch all lead to one table."""

    def __init__(self, table: ObjectTable) -> None:
        self.table = table

    def reads(self, writes: Sequence[Write]) -> int:
        return 1

    async def existing(self, writes: Sequence[Write]) -> Existing:
        wanted = ((write.id or 0, write.links[0].table) for write in writes)
        return await read_existing(self.table.catalog, self.table.type, wanted)


class AddLink(OnLinks):
    """HubSpot's create replaces a pair's labels, so the ones that it has are read and sent along."""

    async def check(self, writes: Sequence[Write], *, tried: bool) -> Sorted:
        existing, outcomes, due = await self.existing(writes), [], []
        for write in writes:
            id_, [link] = write.id or 0, write.links
            try:
                if (id_, link.table) not in existing:
                    raise RowError(
                        f"HubSpot did not say which links to {link.table} it has, so none was added."
                    )
                if lacks := still_needed(id_, [link], existing):
                    there = existing[id_, link.table]
                    premises = {PRIMARY: str(primary)} if (primary := _primary(there)) else {}
                    due.append(
                        replace(write, links=lacks, kept=types_between(link, there), premises=premises)
                    )
                else:
                    outcomes.append(Outcome(write, "updated" if tried else "unchanged"))
            except RowError as error:
                outcomes.append(Outcome(write, "rejected", str(error)))
        return outcomes, due

    async def send(self, writes: Sequence[Write]) -> Answer:
        catalog = self.table.catalog
        pairs = {(write.id or 0, write.links[0].id): [*write.kept, *write.links[0].types] for write in writes}
        target = await catalog.type_of(writes[0].links[0].table)
        refused = await associations.create(catalog.client, self.table.type, target, pairs)
        rejected = {
            at: f"The link to {describe_link(writes[at].links[0])} was not made: {refused[pair]}"
            for at, pair in enumerate(pairs)
            if pair in refused
        }
        return Answer(rejected=rejected)
