"""Carries an exclusion to every table of the copy that has the values, whether or not the run chose that table."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

from crmferry.catalog.names import Entry, Events, Objects, entries_for, is_custom, means, picked
from crmferry.catalog.tables import ENGAGEMENTS, FORM_SUBMISSIONS, PROPERTY_HISTORY
from crmferry.destinations.ledger.stream import StreamLedger
from crmferry.hubspot.types import BUILT_IN, BY_TABLE, ObjectType
from crmferry.options.parsing import is_wildcard, matches
from crmferry.reading.redacting import is_filled_by_forms
from crmferry.syncing import choices
from crmferry.syncing.copy import submissions
from crmferry.syncing.copy.columns import Wanted
from crmferry.syncing.copy.departures import index_name
from crmferry.syncing.copy.migration import Migration
from crmferry.syncing.run import Run
from crmferry.syncing.state import Choices, Parent, TableState

_CONTACTS = BY_TABLE["contacts"]


async def excluded_types(run: Run, given: Choices) -> list[ObjectType]:
    """The types that have an exclusion. Naming only built-in ones needs no call."""
    tables = {pattern.partition(".")[0] for pattern in given.exclude_columns}
    built_in = all(not is_wildcard(name) and not is_custom(name) for name in tables)
    types = BUILT_IN if built_in else await run.catalog.types()
    return [each for each in types if any(means(name, Objects(each)) for name in tables)]


async def to_be_read_again(run: Run, given: Choices) -> list[Entry]:
    """The tables that have excluded values, and must be read again to be exact without them. They join the run."""
    tables, types = run.store.state.tables, await excluded_types(run, given)
    excluded = partial(picked, given.exclude_columns)

    def is_due(entry: Entry, held: TableState) -> bool:
        if isinstance(entry, Objects):
            unpurged = (name for name, column in held.columns.items() if not column.purged)
            return isinstance(run.store.destination, StreamLedger) and bool(excluded(entry.type, unpurged))
        return isinstance(entry, Events) and any(
            excluded(each, held.sources.get(each.table, ())) for each in types
        )

    return [
        entry for entry in entries_for(types) if entry.name in tables and is_due(entry, tables[entry.name])
    ]


def plan_purges(migration: Migration, given: Choices, types: Sequence[ObjectType]) -> None:
    """Plan the purges of the tables that the run does not read, or cannot. Call this after the others are planned."""
    store, tables = migration.store, migration.store.state.tables
    for each in types:
        for fed in (PROPERTY_HISTORY, ENGAGEMENTS):
            sources = tables.get(fed.name, TableState()).sources
            if forbidden := picked(given.exclude_columns, each, sources.get(each.table, ())):
                migration.purge_fed(fed, each, forbidden)
                sources[each.table] = sorted(set(sources[each.table]) - forbidden)
        own = [] if isinstance(store.destination, StreamLedger) else [each.table]
        for name in (*own, index_name(PROPERTY_HISTORY, each)):
            if name in tables:
                columns = tables[name].columns
                forbidden = picked(given.exclude_columns, each, columns)
                migration.retire(name, {one for one in columns if columns[one].filled} - forbidden, forbidden)


async def _excluded_fields(run: Run, given: Choices) -> set[str]:
    split = [pattern.partition(".") for pattern in given.exclude_columns]
    fields = {field for table, _, field in split if choices.means_submissions(table)}
    for each in filter(is_filled_by_forms, await excluded_types(run, given)):
        own = {field for table, _, field in split if means(table, Objects(each))}
        # Nearly every field is a contact's. Another type's wildcard must catch only that type's names.
        narrowed = each != _CONTACTS and any(map(is_wildcard, own))
        if narrowed and not await run.catalog.refusal_of(run.catalog.properties(each)):
            names = (one.name for one in await run.catalog.properties(each))
            own = picked(given.exclude_columns, each, names) | {name for name in own if not is_wildcard(name)}
        fields |= own
    return fields


async def withheld_fields(
    run: Run, given: Choices, sensitive: bool | None, wanted: Mapping[Objects, Wanted]
) -> set[str]:
    """Patterns for the fields that submissions are known to have to go without: excluded or sensitive ones."""
    state = run.store.state
    withheld = await _excluded_fields(run, given)
    for entry, each in wanted.items():
        if is_filled_by_forms(entry.type):
            withheld.update(each.forbidden)
    if FORM_SUBMISSIONS.name in state.tables and not sensitive:
        # HubSpot's not naming a sensitive property today, as when a scope is lost, must not let its values in.
        before = await _excluded_fields(run, state.copy.choices)
        withheld |= _uncovered(state.tables[FORM_SUBMISSIONS.name].withheld, before)
    return withheld


def plan_submissions(migration: Migration, withheld: Collection[str]) -> None:
    """Take what is newly withheld out of the rows, and have the forms read again for what no longer is."""
    if held := migration.store.state.tables.get(FORM_SUBMISSIONS.name):
        if _uncovered(withheld, held.withheld) and held.parents:
            migration.purge_rows(FORM_SUBMISSIONS.name, partial(submissions.purge, migration.store))
        if _uncovered(held.withheld, withheld):
            held.parents = {id_: Parent() for id_ in held.parents}
        held.withheld = sorted(withheld)


def _uncovered(names: Iterable[str], patterns: Collection[str]) -> set[str]:
    return {name for name in names if not any(matches(pattern, name) for pattern in patterns)}
