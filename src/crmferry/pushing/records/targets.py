"""Resolves the cells of link columns to the records that they name."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.pushing.cell import Cell
from crmferry.pushing.fields import wire
from crmferry.pushing.journal import Journal
from crmferry.pushing.plan import Link
from crmferry.pushing.records.link_columns import LinkColumn
from crmferry.pushing.records.lookup import Lookup
from crmferry.pushing.records.table import name_of, naming

Wanted = list[tuple[int, str]]
"""A row's targets: the number of the link column, and the target's key."""
Resolved = Mapping[tuple[int, str], list[tuple[int, str]]]
"""The records that each wanted target could be, by id and name."""
_REMEMBERED = 200_000


def joined(links: Iterable[Link]) -> list[Link]:
    """One link to each target, with every type that is asked for it."""
    found: dict[tuple[str, int], Link] = {}
    for link in links:
        earlier = found.get((link.table, link.id), link)
        found[link.table, link.id] = replace(link, types=tuple(dict.fromkeys(earlier.types + link.types)))
    return list(found.values())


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
        self._known: dict[tuple[int, str], list[tuple[int, str]]] = {}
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
        names = set()
        for number, key in wanted:
            column = self._columns[number]
            labels = (kind.label or "" for kind in column.types)
            names.add((column.target.table, column.field.name, key.lower(), *labels))
        return sorted(names)

    async def resolve(self, wanted: Wanted) -> Resolved:
        if len(self._known) > _REMEMBERED:
            self._known = {}
        known = self._known

        async def look_up(number: int) -> None:
            keys = {key for n, key in wanted if n == number and (n, key) not in known}
            column = self._columns[number]
            found = await self._lookups[number].find(column.field.column, keys, naming(column.target))
            for key in keys:
                known[number, key] = [
                    (each.id, name_of(column.target, each.properties)) for each in found.get(key, ())
                ]

        await tasks.gather(map(look_up, range(len(self._columns))))
        return known

    def links(self, wanted: Wanted, found: Resolved, *, new: bool) -> tuple[list[Link], str]:
        """A row's links, and a note on those that it goes without."""
        links: list[Link] = []
        skipped = []
        for number, key in wanted:
            column, records = self._columns[number], found[number, key]
            ids = [id_ for id_, _ in records]
            if len(ids) == 1:
                first = new and not any(link.table == column.target.table for link in links)
                types = column.types + column.first_types if first else column.types
                links.append(Link(column.target.table, ids[0], types, records[0][1]))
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
        if skipped:
            self.unlinked_rows += 1
        return joined(links), " ".join(skipped)
