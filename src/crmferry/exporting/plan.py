"""Checks an export's options against the account, before any record is read."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from zoneinfo import ZoneInfo

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.headers import Finder
from crmferry.catalog.labels import Choices, choices_for
from crmferry.catalog.schema import CREATED_AT, UPDATED_AT, Column, Type
from crmferry.errors import UsageError
from crmferry.exporting.conditions import ConditionReader
from crmferry.options.common import Time
from crmferry.options.export import ReadOptions
from crmferry.options.parsing import is_wildcard, listed, matches, parse_time, parse_zone, split_list
from crmferry.reading.filters import Condition, Search, Sort
from crmferry.tables.definition import Definition
from crmferry.tables.names import check_property, one_table

log = logging.getLogger(__name__)


@dataclass
class ExportPlan:
    table: Definition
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


async def make_plan(catalog: Catalog, options: ReadOptions) -> ExportPlan:
    zone = parse_zone(options.timezone)
    plan = ExportPlan(await one_table(catalog, options.table), options, zone)
    await _check_history(catalog, plan.table, split_list(options.history))
    _choose_columns(plan, await _every_column(catalog, plan))
    finder = Finder(plan.table.name, plan.every)
    plan.conditions = await _conditions(catalog, plan, finder)
    if options.search is not None:
        plan.search = _search(plan.table, options.search.strip(), plan.every)
    if options.sort:
        text = options.sort.strip()
        plan.sort = Sort(_find(finder, text.lstrip("+-"), "--sort"), descending=text.startswith("-"))
    if options.labels:
        await _add_labels(catalog, plan)
    return plan


async def _check_history(catalog: Catalog, table: Definition, history: Sequence[str]) -> None:
    table.check_history(history)
    for pattern in history:
        await check_property(catalog, pattern, "--history", {})


def _choose_columns(plan: ExportPlan, every: Sequence[Column]) -> None:
    table, options = plan.table.name, plan.options
    numbers = Finder(table, [each for each in every if each.type in (Type.DECIMAL, Type.BIGINT)])
    integers = {each.name for each in _pick(numbers, options.bigint, "--bigint") if each.type == Type.DECIMAL}
    plan.every = [
        replace(each, type=Type.BIGINT) if each.name in integers and each.source else each for each in every
    ]
    usual = [each for each in plan.every if each not in (CREATED_AT, UPDATED_AT)]
    plan.columns = _pick(Finder(table, plan.every), options.columns, "--columns", usual) or usual
    plan.integers = [each for each in plan.columns if each.name in integers]


async def _choices(catalog: Catalog, table: Definition, column: Column) -> Choices | None:
    if table.object_type and column.source:
        return await choices_for(catalog, table.object_type, column.source)
    return None


async def _conditions(catalog: Catalog, plan: ExportPlan, finder: Finder) -> list[Condition]:
    options = plan.options
    reader = ConditionReader(finder, partial(_choices, catalog, plan.table), catalog.client.now(), plan.zone)
    return [
        *await tasks.gather(map(reader.read, listed(options.where))),
        *_since(reader, options.created_since, "--created-since", CREATED_AT),
        *_since(reader, options.modified_since, "--modified-since", UPDATED_AT),
    ]


async def _add_labels(catalog: Catalog, plan: ExportPlan) -> None:
    found = await tasks.gather(_choices(catalog, plan.table, column) for column in plan.columns)
    plan.labels = {column.name: each for column, each in zip(plan.columns, found, strict=True) if each}
    owners = [
        each.name for each in plan.columns if each.source and each.source.referenced_object_type == "OWNER"
    ]
    if owners and plan.labels.keys().isdisjoint(owners):
        plan.warn(
            "Owners are given by id. For their names, add the scope crm.objects.owners.read to the key."
        )


async def _every_column(catalog: Catalog, plan: ExportPlan) -> list[Column]:
    table, sensitive = plan.table, plan.options.sensitive
    columns = await table.columns(catalog, sensitive=sensitive)
    if sensitive and table.object_type:
        _, lacking = await catalog.readable_sensitive(table.object_type)
        if lacking:
            plan.warn(f"Some sensitive properties are left out. The key lacks {' and '.join(lacking)}.")
    return [*columns, CREATED_AT, UPDATED_AT] if table.dated else columns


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


def _search(table: Definition, text: str, every: Sequence[Column]) -> Search:
    by_name = {column.name: column for column in every}
    searchable = table.object_type.searchable if table.object_type else ()
    search = Search(text, [by_name[name] for name in searchable if name in by_name], table.name == "contacts")
    if not search.columns:
        raise UsageError(
            f"--search: HubSpot names no searchable properties for {table.name}. Use --where with `contains`."
        )
    if not search.words:
        raise UsageError("--search needs a letter or a digit.")
    return search
