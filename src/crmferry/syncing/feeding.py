"""Prepares the tables that are worked out from records, and keeps them to the choices that shape the copy."""

from collections.abc import Sequence
from functools import partial

from crmferry.catalog.names import Events
from crmferry.catalog.schema import Column
from crmferry.catalog.tables import PROPERTY_HISTORY
from crmferry.destinations.base import Among
from crmferry.errors import UsageError
from crmferry.hubspot.metadata import Property
from crmferry.hubspot.types import ObjectType
from crmferry.reading.feeds import Feed, feeds_of
from crmferry.spans import EVERYTHING
from crmferry.syncing import choices
from crmferry.syncing.copy.fed import index_name
from crmferry.syncing.copy.migration import Migration, Wanted
from crmferry.syncing.run import Run
from crmferry.syncing.state import Choices


async def wanted_feeds(
    run: Run, entry: Events, given: Choices, sensitive: bool | None = None
) -> dict[Feed, set[str]]:
    """The table's feeds, each with the properties that it has had and may no longer hold."""
    catalog, tables = run.catalog, run.store.state.tables
    if entry.table == PROPERTY_HISTORY and not given.history:
        raise UsageError(
            "property_history needs --history, such as --history deals.dealstage,contacts.lifecyclestage."
        )
    forbidden: dict[ObjectType, set[str]] = {}

    async def allowed(object_type: ObjectType) -> Sequence[Property]:
        chosen = choices.for_table(given, tables.get(object_type.table), sensitive)
        had = tables[entry.name].sources.get(object_type.table, []) if entry.name in tables else []
        wanted, _ = await choices.wanted_properties(catalog, object_type, chosen, None, had)
        forbidden[object_type] = set(wanted.forbidden).intersection(had)
        return wanted.properties

    feeds, unreadable = await feeds_of(catalog, entry.table, given.history, allowed)
    if unreadable and not feeds and (refused := (await catalog.access(unreadable[0])).refusal):
        run.refuse(entry.name, refused)
    for each in unreadable if feeds else ():
        run.warn(
            f"{entry.name} is not brought up to date for {each.table}, which needs {' and '.join(each.scopes)}."
        )
    return {feed: forbidden[feed.type] for feed in feeds}


def plan_feed(migration: Migration, feed: Feed, forbidden: set[str]) -> list[Column] | None:
    """Plan a feed's index, and a reread of its records if its table lacks something. None if it reads nothing."""
    store, name = migration.store, index_name(feed)
    fed, reads = store.state.tables[feed.table.name], [*(feed.shape.history or feed.shape.names)]
    had = fed.sources.get(feed.type.table, [])
    if forbidden and feed.only_grows:
        where = Among(feed.owner, [feed.label]), Among(feed.table.by_name["property"], forbidden)
        migration.steps.append(partial(store.remove, feed.table, *where))
    # History that is no longer followed stays, so it must still be known if it comes to be forbidden.
    fed.sources[feed.type.table] = sorted({*reads, *(set(had) - forbidden if feed.only_grows else ())})
    if feed.idle:
        return None
    watched = [column.source for column in feed.shape.columns if column.source and feed.only_grows]
    columns = migration.object_table(name, Wanted(watched, forbidden=forbidden))
    state = store.state.tables[name]
    followed = state.sources.get(feed.type.table, [])
    if not had or (set(reads) - set(followed) if feed.only_grows else reads != followed):
        state.owed = [EVERYTHING]
    state.sources[feed.type.table] = reads
    return columns
