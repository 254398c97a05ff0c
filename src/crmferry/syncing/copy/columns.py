"""Gives each property that a table should hold its column: a name, a type and a part."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from crmferry.catalog.columns import column_type, fitting_name
from crmferry.catalog.schema import Column
from crmferry.destinations.limits import Limits
from crmferry.destinations.parts import part_name
from crmferry.hubspot.metadata import Property
from crmferry.syncing.copy.store import Store
from crmferry.syncing.state import StoredColumn


@dataclass(frozen=True)
class Wanted:
    """What an object table should hold, by property name."""

    properties: Sequence[Property] = ()
    bigint: Collection[str] = ()
    forbidden: Collection[str] = ()
    """Excluded or sensitive, so that no value of theirs may stay in the copy."""


def plan_columns(store: Store, table: str, wanted: Wanted, *, avoid_users: bool) -> list[Column]:
    """A property keeps the column that it has. A new one never takes over a column or a part of the user's."""
    others = store.destination.columns().keys() - store.destination.owned() | store.state.tables.keys()

    def is_free(part: int) -> bool:
        return part == 1 or part_name(table, part) not in others

    stored = store.state.tables[table].columns if table in store.state.tables else {}
    taken = {column.name.lower() for column in stored.values()}
    if avoid_users and stored:
        taken.update(name.lower() for name in store.destination.columns().get(table, ()))
    limits, columns = store.destination.limits, []
    taken.update(limits.reserved_names)
    housed = {name: column for name, column in stored.items() if is_free(column.part)}
    placed = _place(wanted.properties, housed, limits, is_free) if avoid_users else {}
    for definition in wanted.properties:
        name = definition.name
        if name in stored:
            column = stored[name].name
        else:
            column = fitting_name(name, limits.longest_name, taken, plain=limits.plain_names)
        part = housed[name].part if name in housed else placed.get(name, 1)
        taken.add(column.lower())
        columns.append(Column(column, column_type(definition, name in wanted.bigint), definition, part))
    return columns


def _place(
    properties: Sequence[Property],
    stored: Mapping[str, StoredColumn],
    limits: Limits,
    is_free: Callable[[int], bool],
) -> dict[str, int]:
    """Which part of the table each new property goes in. The first part gets those that people see most."""
    sizes = Counter(column.part for column in stored.values())
    new = [each for each in properties if each.name not in stored]
    in_one_piece = len(stored) + len(new) <= limits.usual_columns
    placed, part = {}, 1
    for definition in sorted(new, key=lambda each: (bool(each.hidden), each.name.startswith("hs_"))):
        while not in_one_piece and (sizes[part] >= limits.safe_columns or not is_free(part)):
            part += 1
        placed[definition.name] = part
        sizes[part] += 1
    return placed
