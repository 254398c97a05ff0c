"""Prepares the tables that are worked out from records, and keeps them to the choices that shape the copy."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from crmferry.catalog.names import Entry, Events, Objects, entries_for
from crmferry.catalog.schema import ID, Column, Table
from crmferry.catalog.tables import PROPERTY_HISTORY
from crmferry.hubspot.metadata import Property
from crmferry.hubspot.types import BUILT_IN, ObjectType
from crmferry.reading.children import FAMILIES
from crmferry.reading.feeds import Feed, feeds_of, is_named, needs_history
from crmferry.reading.spans import EVERYTHING
from crmferry.syncing import choices
from crmferry.syncing.copy.columns import Wanted
from crmferry.syncing.copy.departures import index_name
from crmferry.syncing.copy.migration import Migration
from crmferry.syncing.copy.store import Store
from crmferry.syncing.run import Run
from crmferry.syncing.state import Choices


def fed_entries(entries: Iterable[Entry]) -> list[Events]:
    """Those that are worked out from records. The other records of events are read by parent."""
    return [entry for entry in entries if isinstance(entry, Events) and entry.table not in FAMILIES]


def due_for_purge(run: Run, wanted: Mapping[Objects, Wanted]) -> list[Events]:
    """The tables that have values from a forbidden property. They join the run, chosen or not."""
    tables = run.store.state.tables
    return [
        entry
        for entry in entries_for(BUILT_IN)
        if isinstance(entry, Events) and entry.name in tables
        if any(
            set(each.forbidden).intersection(tables[entry.name].sources.get(source.name, ()))
            for source, each in wanted.items()
        )
    ]


async def wanted_feeds(
    run: Run, entry: Events, given: Choices, sensitive: bool | None = None
) -> dict[Feed, set[str]]:
    """The table's feeds, each with the properties that it has had and may no longer hold."""
    catalog, tables = run.catalog, run.store.state.tables
    sources = tables[entry.name].sources if entry.name in tables else {}
    held = [name for name, had in sources.items() if had]
    if entry.table == PROPERTY_HISTORY and not (given.history or entry.name in tables):
        raise needs_history()
    forbidden: dict[ObjectType, set[str]] = {}
    known_secrets = run.store.state.copy.sensitive_sources

    async def allowed(object_type: ObjectType) -> Sequence[Property]:
        chosen = choices.for_table(given, object_type.table, sensitive)
        had = sources.get(object_type.table, [])
        wanted, _ = await choices.wanted_properties(catalog, object_type, chosen, None, had)
        secret = known_secrets.get(object_type.table, set()) - {each.name for each in wanted.properties}
        secret |= {each.name for each in wanted.properties if each.sensitive}
        if chosen.sensitive or object_type.table in known_secrets:
            known_secrets[object_type.table] = secret
        forbidden[object_type] = {*wanted.forbidden, *(() if chosen.sensitive else secret)}.intersection(had)
        return wanted.properties

    feeds, unreadable = await feeds_of(catalog, entry.table, given.history, allowed, held)
    if unreadable and not feeds and (refused := (await catalog.access(unreadable[0])).refusal):
        run.refuse(entry.name, refused)
    for each in unreadable if feeds else ():
        refused = (await catalog.access(each)).refusal
        assert refused is not None
        reason = f"It is not brought up to date for {each.table}. {refused}"
        named = entry.table == PROPERTY_HISTORY and is_named(each, given.history)
        if named or each.table in held or not refused.withheld:
            run.fall_short(entry.name, reason)
        else:  # like a table that the key lacks the scope for
            run.warn(f"{entry.name}: {reason}")
    return {feed: forbidden[feed.type] for feed in feeds}


def plan_feed(migration: Migration, feed: Feed, forbidden: set[str]) -> list[Column] | None:
    """Plan a feed's index, and a reread if its table lacks something. None if there is nothing to follow.

    A type whose history is no longer asked for is still followed, so that its rows leave with their records.
    """
    store, name = migration.store, index_name(feed.table, feed.type)
    fed, reads = store.state.tables[feed.table.name], [*(feed.shape.history or feed.shape.names)]
    had = fed.sources.get(feed.type.table, [])
    if forbidden:
        migration.purge_fed(feed.table, feed.type, forbidden)
    # History that is no longer followed stays, so it must still be known if it comes to be forbidden.
    fed.sources[feed.type.table] = sorted({*reads, *(set(had) - forbidden if feed.only_grows else ())})
    if feed.idle and not fed.sources[feed.type.table]:
        return None
    watched = [column.source for column in feed.shape.columns if column.source and feed.only_grows]
    columns = migration.object_table(name, Wanted(watched, forbidden=forbidden))
    state = store.state.tables[name]
    followed = state.sources.get(feed.type.table, [])
    reads_more = set(reads) - set(followed) if feed.only_grows else reads != followed
    if not had or set(reads) - set(had) or reads_more or feed.table.name in migration.widened:
        state.owed = [EVERYTHING]
        if had and not state.loaded:  # an incremental table has no load to come
            migration.steps.append(partial(_queue_all, store, name))
    state.sources[feed.type.table] = reads
    return columns


def _queue_all(store: Store, name: str) -> None:
    store.queue(name, store.destination.read(Table(name, (ID,)))[ID.name].to_pylist())
