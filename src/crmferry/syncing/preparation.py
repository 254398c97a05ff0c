"""Everything before the first record is read: the guards, the choice of tables, and their columns."""

import asyncio
from collections.abc import Awaitable, Mapping
from datetime import timedelta
from typing import TypeVar

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.names import Entry, Events, Links, Lookup, Objects
from crmferry.catalog.schema import Column
from crmferry.catalog.tables import DELETED_RECORDS, FORM_SUBMISSIONS, PROPERTY_HISTORY, SYNC_STATUS
from crmferry.errors import UsageError
from crmferry.hubspot.account import Account
from crmferry.hubspot.types import ObjectType
from crmferry.options.parsing import is_wildcard, matches, split_list
from crmferry.options.sync import SyncOptions
from crmferry.reading.access import refusal
from crmferry.reading.children import FAMILIES
from crmferry.reading.feeds import Feed
from crmferry.reading.redacting import sensitive_fields
from crmferry.syncing import choices, exclusions, resending
from crmferry.syncing.copy.children import Children
from crmferry.syncing.copy.columns import Wanted
from crmferry.syncing.copy.fed import Fed
from crmferry.syncing.copy.links import Links as LinksCopy
from crmferry.syncing.copy.migration import Migration
from crmferry.syncing.copy.records import Records, ids_table
from crmferry.syncing.copy.store import Store
from crmferry.syncing.feeding import due_for_purge, fed_entries, plan_feed, wanted_feeds
from crmferry.syncing.run import Run
from crmferry.syncing.state import Choices, CopyState, State
from crmferry.syncing.writer import Writer

T = TypeVar("T")


def check_account(state: State, account: Account, destination: str) -> None:
    if state.copy.account_id != account.id and not state.tables:
        state.copy = CopyState()
    if state.copy.account_id not in (None, account.id):
        raise UsageError(
            f"{destination} is a copy of HubSpot account {state.copy.account_id}, but this key belongs to "
            f"account {account.id}. Nothing was changed. Use that account's key, or name another destination."
        )
    state.copy.account_id = account.id


def begin(catalog: Catalog, writer: Writer, account: Account, workers: int) -> Run:
    state, now = writer.state, catalog.client.now
    check_account(state, account, writer.destination.name)
    # Later than the last run even if the clock is not, so that what that run checked counts as older.
    started = max([now(), *(run.started + timedelta(milliseconds=1) for run in state.copy.runs)])
    return Run(catalog, writer, Store(writer.destination, state, now), started, workers)


def named_tables(options: SyncOptions) -> list[str]:
    return [*split_list(options.tables), *(each.partition(".")[0] for each in split_list(options.history))]


async def choose(catalog: Catalog, options: SyncOptions, state: State | None = None) -> dict[Entry, bool]:
    """The tables of a sync. A wildcard chooses those records of events that the copy already has."""
    followed = state.tables if state else ()
    include = split_list(options.tables) or ["*"]
    if split_list(options.history):
        include.append(PROPERTY_HISTORY.name)
    return await catalog.choose(include, split_list(options.exclude), followed)


async def readable(run: Run, chosen: Mapping[Entry, bool]) -> list[Entry]:
    """The chosen tables that this key may read. The others are noted in the run."""
    refusals = await tasks.gather(refusal(run.catalog, entry) for entry in chosen)
    run.named = {entry.name for entry, named in chosen.items() if named}
    for entry, refused in zip(chosen, refusals, strict=True):
        if refused:
            run.refuse(entry.name, refused)
    return [entry for entry in chosen if not run.is_out(entry.name)]


async def note_lost_customs(run: Run, include: list[str], exclude: list[str]) -> None:
    """Custom objects that cannot be listed, or that the copy has and the account no longer does."""
    wildcards = [pattern for pattern in include or ["*"] if is_wildcard(pattern)]
    if not wildcards:
        return
    existing, refused = {entry.name for entry in await run.catalog.entries()}, run.catalog.customs_refusal
    lost = [name for name in run.store.state.tables if name.startswith("custom_") and name not in existing]
    if refused and not lost:
        lost = ["custom_objects"]

    def is_chosen(name: str) -> bool:
        included = any(matches(pattern, name) for pattern in wildcards)
        return included and not any(matches(pattern, name) for pattern in exclude)

    for name in filter(is_chosen, lost):
        if refused:
            run.refuse(name, refused)
        else:
            reason = "The account no longer has this custom object. Drop the table when you are done with it."
            run.skip(name, reason)


async def prepare(run: Run, options: SyncOptions, chosen: Mapping[Entry, bool], resend: list[str]) -> None:
    """Settle what each table should hold, and migrate. Nothing is written unless all of it is in order."""
    catalog, state = run.catalog, run.store.state
    given = await _given_choices(run, options)
    resent = await resending.asked_for(run, resend, chosen)
    joining = dict.fromkeys(await exclusions.to_be_read_again(run, given), False)
    chosen = {
        entry: any(each.get(entry) for each in (chosen, resent)) for entry in {**chosen, **resent, **joining}
    }
    entries = await readable(run, chosen)
    await note_lost_customs(run, split_list(options.tables), split_list(options.exclude))

    objects = [entry for entry in entries if isinstance(entry, Objects)]
    table_choices = {entry: choices.for_table(given, entry.name, options.sensitive) for entry in objects}

    wants = await tasks.gather(
        _unless_refused(run, entry, _wanted(run, entry, table_choices[entry])) for entry in objects
    )
    wanted = {entry: each for entry, each in zip(objects, wants, strict=True) if each is not None}
    objects = list(wanted)
    marked = await choices.per_table(catalog, options.marker, "--marker", objects)
    run.markers = choices.markers(marked, {entry: each.properties for entry, each in wanted.items()})
    entries += [entry for entry in due_for_purge(run, wanted) if entry not in entries]
    feeds = {
        entry: await _unless_refused(run, entry, wanted_feeds(run, entry, given, options.sensitive)) or {}
        for entry in fed_entries(entries)
    }
    withheld = await _withheld(run, given, options.sensitive, entries, wanted)
    entries = [entry for entry in entries if not run.is_out(entry.name)]
    sources = {Objects(entry.type) for entry in entries if isinstance(entry, Objects | Links)}
    sources |= {Objects(feed.type) for each in feeds.values() for feed in each}
    starts = await choices.per_table(catalog, options.start, "--start", sources)
    run.starts = {entry.name: choices.start_time(text, run.started) for entry, (text, _) in starts.items()}

    migration = await run.writer.ask(Migration, run.store, options.migrate_schema)
    resending.plan(migration, (entry for entry in entries if entry in resent))
    filled, writable = await run.writer.ask(_plan, migration, entries, wanted)
    fed = {
        feed: columns
        for entry in feeds.keys() & writable
        for feed, forbidden in feeds[entry].items()
        if (columns := await run.writer.ask(plan_feed, migration, feed, forbidden)) is not None
    }
    exclusions.plan_submissions(migration, withheld)
    exclusions.plan_purges(migration, given, await exclusions.excluded_types(run, given))
    if not (writable or run.failed or migration.put_off):
        raise UsageError(_nothing_to_sync(run, bool(entries)))
    state.copy.choices = given
    for entry in objects:
        if entry in writable:
            given.sensitive_by_table[entry.name] = table_choices[entry].sensitive
    run.writer.saving = True
    for transaction in migration.transactions():
        await run.writer.commit(*transaction)
    _warn_about(run, migration)
    await attach(run, writable, filled, fed)


async def _unless_refused(run: Run, entry: Entry, step: Awaitable[T]) -> T | None:
    """None if HubSpot does not give what the step needs, which leaves this one table out of the run."""
    outcome = asyncio.ensure_future(step)
    if refused := await run.catalog.refusal_of(outcome):
        run.refuse(entry.name, refused)
        return None
    return outcome.result()


async def _withheld(
    run: Run, given: Choices, sensitive: bool | None, entries: list[Entry], wanted: Mapping[Objects, Wanted]
) -> set[str]:
    """The fields that submissions must go without."""
    read = next((entry for entry in entries if entry.name == FORM_SUBMISSIONS.name), None)
    if not (read or FORM_SUBMISSIONS.name in run.store.state.tables):
        return set()
    withheld = await exclusions.withheld_fields(run, given, sensitive, wanted)
    if read:
        secret = sensitive_fields(
            run.catalog, lambda each: not choices.for_table(given, each.table, sensitive).sensitive
        )
        withheld.update(await _unless_refused(run, read, secret) or ())
    return withheld


async def _given_choices(run: Run, options: SyncOptions) -> Choices:
    state = run.store.state
    given = choices.updated(state.copy.choices, options)
    await choices.check_patterns(run.catalog, given, state)
    for pattern in sorted(set(state.copy.choices.exclude_columns) - set(given.exclude_columns)):
        run.warn(f"{pattern} is no longer excluded, since --exclude-columns now leaves it out.")
    return given


async def _wanted(run: Run, entry: Objects, chosen: Choices) -> Wanted:
    tables = run.store.state.tables
    elsewhere = {name for table in tables.values() for name in table.sources.get(entry.name, ())}
    wanted, lacking = await choices.wanted_properties(
        run.catalog, entry.type, chosen, tables.get(entry.name), elsewhere
    )
    if lacking:
        scopes = " and ".join(lacking)
        run.warn(f"{entry.name}: some sensitive properties are left out. The key lacks {scopes}.")
    return wanted


def _warn_about(run: Run, migration: Migration) -> None:
    for name, absent in migration.missing.items():
        lacks = f"lacks {len(absent)} columns: {', '.join(absent)}" if absent else "does not exist"
        run.warn(f"{name} {lacks}. Create what you need, or run without --no-migrate-schema.")
    for warning in migration.warnings:
        run.warn(warning)
    for name, reason in migration.put_off:
        run.fall_short(name, reason)


def _plan(
    migration: Migration, entries: list[Entry], wanted: Mapping[Objects, Wanted]
) -> tuple[dict[ObjectType, tuple[str, list[Column]]], list[Entry]]:
    """The table and the columns that each type's records go into, and the entries that can be written."""
    filled: dict[ObjectType, tuple[str, list[Column]]] = {}
    writable: list[Entry] = []
    for entry in sorted(entries, key=lambda each: not isinstance(each, Objects)):
        if isinstance(entry, Objects):
            columns = migration.object_table(entry.name, wanted[entry])
            if columns is None:
                continue
            filled[entry.type] = entry.name, columns
        elif not migration.fixed_table(entry.table):
            continue
        elif isinstance(entry, Links) and entry.type not in filled:
            migration.object_table(ids_table(entry.type), Wanted())
            filled[entry.type] = ids_table(entry.type), []
        writable.append(entry)
    if any(isinstance(entry, Objects) for entry in writable):
        migration.fixed_table(DELETED_RECORDS)
    migration.fixed_table(SYNC_STATUS)
    return filled, writable


def _nothing_to_sync(run: Run, some_readable: bool) -> str:
    if some_readable:
        return "None of the chosen tables exists with its key columns, and --no-migrate-schema creates none."
    if not run.skipped:
        return "No table is left to sync. Check --tables and --exclude."
    scopes = sorted({scope for skipped in run.skipped.values() for scope in skipped.scopes})
    if not scopes:
        return "\n".join(f"Cannot read {name}: {skipped.reason}" for name, skipped in run.skipped.items())
    return f"This key can read none of the chosen tables. Add the scopes that you need: {', '.join(scopes)}."


async def attach(
    run: Run,
    entries: list[Entry],
    filled: Mapping[ObjectType, tuple[str, list[Column]]],
    fed: Mapping[Feed, list[Column]],
) -> None:
    """Give the run its tables, which all exist by now."""
    linked = [entry.type for entry in entries if isinstance(entry, Links)]
    types = {each.table: each for each in await run.catalog.types()} if linked else {}

    def attach_all() -> None:
        by_type = {each: Records(run.store, each, *table) for each, table in filled.items()}
        run.records = [*by_type.values(), *(Fed(run.store, feed, columns) for feed, columns in fed.items())]
        events = (entry.table for entry in entries if isinstance(entry, Events))
        run.children = [Children(run.store, FAMILIES[table]) for table in events if table in FAMILIES]
        run.links = [LinksCopy(run.store, by_type[each], types) for each in linked]
        tables = (run.store.present(entry.table) for entry in entries if isinstance(entry, Lookup))
        run.lookups = [table for table in tables if table]

    await run.writer.ask(attach_all)
