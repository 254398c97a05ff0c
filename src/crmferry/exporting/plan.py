"""Checks an export's options against the account, before any record is read."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from zoneinfo import ZoneInfo

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.columns import columns_for
from crmferry.catalog.headers import Finder
from crmferry.catalog.labels import Choices, choices_for
from crmferry.catalog.names import Entry, Objects
from crmferry.catalog.schema import CREATED_AT, ID, UPDATED_AT, Column, Type
from crmferry.catalog.tables import ENGAGEMENTS, PROPERTY_HISTORY
from crmferry.errors import UsageError
from crmferry.exporting.conditions import Condition, ConditionReader
from crmferry.exporting.matching import Search
from crmferry.options.common import Time
from crmferry.options.export import ReadOptions
from crmferry.options.parsing import is_wildcard, listed, matches, parse_time, parse_zone, split_list
from crmferry.reading.feeds import needs_history

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sort:
    column: Column
    descending: bool


@dataclass
class Plan:
    entry: Entry
    options: ReadOptions
    zone: ZoneInfo
    every: Sequence[Column] = ()
    """The columns that the table has."""
    columns: list[Column] = field(default_factory=list)
    """Those to give."""
    integers: list[Column] = field(default_factory=list)
    """Those among them that `--bigint` has made whole numbers."""
    conditions: list[Condition] = field(default_factory=list)
    search: Search | None = None
    sort: Sort | None = None
    labels: dict[str, Choices] = field(default_factory=dict)
    """By column name, for those whose values are to be given as labels."""
    warnings: list[str] = field(default_factory=list)

    @property
    def fetched(self) -> list[Column]:
        """The properties to read: those to give, and those to filter and sort by."""
        needed = [*self.columns, *(each.column for each in self.conditions)]
        if self.search:
            needed += self.search.columns
        if self.sort:
            needed.append(self.sort.column)
        return list({column.name: column for column in needed if column.source}.values())

    def warn(self, message: str) -> None:
        self.warnings.append(message)
        log.warning(message)


async def make_plan(catalog: Catalog, options: ReadOptions) -> Plan:
    zone = parse_zone(options.timezone)
    plan = Plan(await catalog.one(options.table), options, zone)
    await _check_history(catalog, plan)
    _choose_columns(plan, await _every_column(catalog, plan))
    finder = Finder(plan.entry.name, plan.every)
    plan.conditions = await _conditions(catalog, plan, finder)
    if options.search is not None:
        plan.search = _search(plan.entry, options.search.strip(), plan.every)
    if options.sort:
        text = options.sort.strip()
        plan.sort = Sort(_find(finder, text.lstrip("+-"), "--sort"), descending=text.startswith("-"))
    if options.labels:
        await _add_labels(catalog, plan)
    return plan


async def _check_history(catalog: Catalog, plan: Plan) -> None:
    history = split_list(plan.options.history)
    if plan.entry.name == PROPERTY_HISTORY.name and not history:
        raise needs_history()
    for pattern in history:
        await catalog.check_property(pattern, "--history")


def _choose_columns(plan: Plan, every: Sequence[Column]) -> None:
    table, options = plan.entry.name, plan.options
    numbers = Finder(table, [each for each in every if each.type in (Type.DECIMAL, Type.BIGINT)])
    integers = {each.name for each in _pick(numbers, options.bigint, "--bigint") if each.type == Type.DECIMAL}
    plan.every = [
        replace(each, type=Type.BIGINT) if each.name in integers and each.source else each for each in every
    ]
    usual = [each for each in plan.every if each not in (CREATED_AT, UPDATED_AT)]
    plan.columns = _pick(Finder(table, plan.every), options.columns, "--columns", usual) or usual
    plan.integers = [each for each in plan.columns if each.name in integers]


async def _choices(catalog: Catalog, entry: Entry, column: Column) -> Choices | None:
    if not (isinstance(entry, Objects) and column.source):
        return None
    return await choices_for(catalog, entry.type, column.source)


async def _conditions(catalog: Catalog, plan: Plan, finder: Finder) -> list[Condition]:
    options = plan.options
    reader = ConditionReader(finder, partial(_choices, catalog, plan.entry), catalog.client.now(), plan.zone)
    return [
        *await tasks.gather(map(reader.read, listed(options.where))),
        *_since(reader, options.created_since, "--created-since", CREATED_AT),
        *_since(reader, options.modified_since, "--modified-since", UPDATED_AT),
    ]


async def _add_labels(catalog: Catalog, plan: Plan) -> None:
    found = await tasks.gather(_choices(catalog, plan.entry, column) for column in plan.columns)
    plan.labels = {column.name: each for column, each in zip(plan.columns, found, strict=True) if each}
    owners = [
        each.name for each in plan.columns if each.source and each.source.referenced_object_type == "OWNER"
    ]
    if owners and plan.labels.keys().isdisjoint(owners):
        plan.warn(
            "Owners are given by id. For their names, add the scope crm.objects.owners.read to the key."
        )


async def _every_column(catalog: Catalog, plan: Plan) -> list[Column]:
    entry = plan.entry
    if entry.name == ENGAGEMENTS.name:
        return [*ENGAGEMENTS.columns, CREATED_AT, UPDATED_AT]
    if not isinstance(entry, Objects):
        return list(entry.table.columns)
    definitions = await catalog.properties(entry.type)
    if plan.options.sensitive:
        sensitive, lacking = await catalog.readable_sensitive(entry.type)
        definitions = definitions + sensitive
        if lacking:
            plan.warn(f"Some sensitive properties are left out. The key lacks {' and '.join(lacking)}.")
    return [ID, *columns_for(definitions), CREATED_AT, UPDATED_AT]


def _pick(
    finder: Finder, given: str | Iterable[str] | None, flag: str, usual: Sequence[Column] | None = None
) -> list[Column]:
    """The columns that a flag names. A wildcard chooses only among the `usual` ones, if those are given."""
    picked: dict[str, Column] = {}
    for text in listed(given):
        # A label may have a comma in it.
        for name in [text] if finder.matches(text) else split_list(text):
            found = [
                each for each in usual or finder.columns if is_wildcard(name) and matches(name, each.name)
            ]
            picked.update((column.name, column) for column in found or [finder.find(name, flag)])
    return list(picked.values())


def _find(finder: Finder, name: str, flag: str) -> Column:
    """In a table with only one time, that is when a row was both created and modified."""
    times = [each for each in finder.columns if each.type == Type.TIMESTAMP]
    return (
        times[0]
        if len(times) == 1 and name in (CREATED_AT.name, UPDATED_AT.name)
        else finder.find(name, flag)
    )


def _since(reader: ConditionReader, since: Time | None, flag: str, column: Column) -> list[Condition]:
    if since is None:
        return []
    dated = _find(reader.finder, column.name, flag)
    return [Condition(dated, ">=", (parse_time(since, flag, reader.now, reader.zone),))]


def _search(entry: Entry, text: str, every: Sequence[Column]) -> Search:
    by_name = {column.name: column for column in every}
    searchable = entry.type.searchable if isinstance(entry, Objects) else ()
    search = Search(text, [by_name[name] for name in searchable if name in by_name], entry.name == "contacts")
    if not search.columns:
        raise UsageError(
            f"--search: HubSpot names no searchable properties for {entry.name}. Use --where with `contains`."
        )
    if not search.words:
        raise UsageError("--search needs a letter or a digit.")
    return search
