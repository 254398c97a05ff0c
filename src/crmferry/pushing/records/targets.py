"""Resolves the cells of link columns to records, and leaves out the links that already exist."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.hubspot import associations
from crmferry.hubspot.associations import Target
from crmferry.hubspot.types import ObjectType
from crmferry.pushing.fields import RowError, wire
from crmferry.pushing.journal import Journal
from crmferry.pushing.plan import Link
from crmferry.pushing.records.layout import LinkColumn
from crmferry.pushing.records.lookup import Lookup
from crmferry.pushing.sources.base import Cell

Wanted = list[tuple[int, str]]
"""A row's targets: the number of the link column, and the target's key."""
Existing = Mapping[tuple[int, str], Sequence[Target]]
"""By record id and target table."""
_REMEMBERED = 200_000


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


def lacking(link: Link, existing: Sequence[Target]) -> Link | None:
    """What of a link is not there yet."""
    has = {kind.key for target in existing if target.id == link.id for kind in target.types}
    types = tuple(kind for kind in link.types if kind.key not in has and (kind.label or not has))
    return Link(link.table, link.id, types) if types else None


def joined(links: Iterable[Link]) -> list[Link]:
    """One link to each target, with every type that is asked for it."""
    types: defaultdict[tuple[str, int], dict[associations.LinkType, None]] = defaultdict(dict)
    for link in links:
        types[link.table, link.id].update(dict.fromkeys(link.types))
    return [Link(*target, tuple(kinds)) for target, kinds in types.items()]


def _key(column: LinkColumn, cell: Cell) -> str:
    text = wire(column.field.value(cell))
    return text.lower() if column.field.name == "email" else text


class Targets:
    def __init__(
        self, catalog: Catalog, journal: Journal, columns: Sequence[LinkColumn], *, skip_missing: bool
    ) -> None:
        self._columns = columns
        self._skip_missing = skip_missing
        self.unlinked_rows = 0
        self._lookups = [Lookup(catalog, column.target, journal) for column in columns]
        self._known: dict[tuple[int, str], list[int]] = {}
        for lookup, column in zip(self._lookups, columns, strict=True):
            lookup.check(column.field.column, "--link")

    def wanted(self, cells: Sequence[Cell]) -> Wanted:
        found = []
        for number, column in enumerate(self._columns):
            cell = column.field.cell(cells)
            parts: list[Cell] = (
                [part.strip() or None for part in cell.split(";")] if isinstance(cell, str) else [cell]
            )
            found += [(number, _key(column, part)) for part in parts if part is not None]
        return found

    def named(self, wanted: Wanted) -> list[tuple[str, ...]]:
        """The targets in a form that is the same in every run."""
        columns = self._columns
        return sorted(
            {
                (
                    columns[n].target.table,
                    columns[n].field.name,
                    key.lower(),
                    *(kind.label or "" for kind in columns[n].types),
                )
                for n, key in wanted
            }
        )

    async def resolve(self, wanted: Wanted) -> dict[tuple[int, str], list[int]]:
        if len(self._known) > _REMEMBERED:
            self._known = {}
        known = self._known

        async def look_up(number: int) -> None:
            keys = {key for n, key in wanted if n == number and (n, key) not in known}
            found = await self._lookups[number].find(self._columns[number].field.column, keys)
            known.update({(number, key): [record.id for record in found.get(key, ())] for key in keys})

        await tasks.gather(map(look_up, range(len(self._columns))))
        return known

    def links(
        self, wanted: Wanted, found: Mapping[tuple[int, str], list[int]], *, new: bool
    ) -> tuple[list[Link], str]:
        """A row's links, and a note on those that it goes without."""
        links: list[Link] = []
        skipped = []
        for number, key in wanted:
            column, ids = self._columns[number], found[number, key]
            if len(ids) == 1:
                first = new and not any(link.table == column.target.table for link in links)
                links.append(Link(column.target.table, ids[0], column.types + column.first_types * first))
                continue
            what = f"{column.field.name} {key}"
            problem = (
                f"{column.target.table} {', '.join(map(str, ids[:10]))} all have {what}"
                if ids
                else f"none of the {column.target.table} has {what}"
            )
            if not self._skip_missing:
                raise column.field.error(f"{problem}. Mend it, or use --missing-link skip.")
            skipped.append(f"Not linked, since {problem}.")
        self.unlinked_rows += bool(skipped)
        return joined(links), " ".join(skipped)


def still_needed(id_: int, links: Iterable[Link], existing: Existing) -> list[Link]:
    needed = []
    for link in links:
        there = existing.get((id_, link.table), ())
        if (lacks := lacking(link, there)) is None:
            continue
        primary = next((each.id for each in there if any(kind.primary for kind in each.types)), None)
        if primary and any(kind.primary for kind in lacks.types):
            raise RowError(f"Its primary link to {link.table} is {primary}, and a push never replaces that.")
        needed.append(lacks)
    return needed
