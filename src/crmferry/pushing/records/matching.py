"""Pairs creates with records one to one, by values and links, where nothing else says which is which."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from crmferry.catalog.schema import Column
from crmferry.hubspot.records import Record
from crmferry.pushing.fields import alike
from crmferry.pushing.plan import Write
from crmferry.pushing.records.targets import Existing, lacking


def pair_up(
    writes: Sequence[Write],
    records: Sequence[Record],
    columns: Mapping[str, Column],
    links: Existing | None = None,
    could_be: Callable[[Write, Record], bool] = lambda write, record: True,
) -> dict[str, Record]:
    """A record for each write's unit, where one has its values, and its links if those are given."""
    free = {record.id for record in records}
    indexes: dict[tuple[str, ...], defaultdict[tuple[object, ...], list[Record]]] = {}
    paired = {}

    def signature(values: Mapping[str, str | None], names: tuple[str, ...]) -> tuple[object, ...]:
        return tuple(alike(values.get(name), columns.get(name) or Column(name)) for name in names)

    def has_links(write: Write, record: Record) -> bool:
        return links is None or not any(
            lacking(each, links.get((record.id, each.table), ())) for each in write.links
        )

    def surplus(record: Record) -> tuple[int, int]:
        linked = sum(
            len(targets) for table in tables for targets in [(links or {}).get((record.id, table), ())]
        )
        return sum(map(bool, record.properties.values())), linked

    tables = {link.table for write in writes for link in write.links}
    # The fullest rows choose first, and take the barest record that fits, since a bare row fits a fuller one's too.
    ranked = sorted(records, key=surplus)
    for write in sorted(writes, key=lambda each: (-len(each.values), -len(each.links))):
        names = tuple(sorted(write.values))
        if names not in indexes:
            indexes[names] = defaultdict(list)
            for record in ranked:
                indexes[names][signature(record.properties, names)].append(record)
        fitting = [each for each in indexes[names][signature(write.values, names)] if each.id in free]
        # Texts that are only alike may be two rows' after all, so an exact one is preferred.
        fitting.sort(key=lambda each: any(each.properties.get(name) != write.values[name] for name in names))
        if found := next(
            (each for each in fitting if has_links(write, each) and could_be(write, each)), None
        ):
            paired[write.unit] = found
            free.remove(found.id)
    return paired
