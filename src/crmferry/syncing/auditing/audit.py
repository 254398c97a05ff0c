"""`audit`: reads everything from HubSpot again, and compares it with the copy."""

from collections.abc import Container, Mapping
from functools import partial

from crmferry import tasks
from crmferry.catalog.names import Entry, Links, Objects
from crmferry.catalog.schema import Column
from crmferry.catalog.values import EPOCH
from crmferry.destinations import Address
from crmferry.errors import UsageError
from crmferry.hubspot.types import ObjectType
from crmferry.options.parsing import split_list
from crmferry.options.sync import AuditOptions
from crmferry.reading.feeds import Feed
from crmferry.reading.links import confirm_empty
from crmferry.reading.spans import EVERYTHING
from crmferry.session import Session
from crmferry.summaries.sync import AuditSummary
from crmferry.syncing import choices, outcome, preparation
from crmferry.syncing.auditing.findings import Findings
from crmferry.syncing.auditing.records import audit_fed, audit_records
from crmferry.syncing.auditing.rows import audit_children, audit_links, audit_lookup
from crmferry.syncing.copy.departures import index_name
from crmferry.syncing.copy.fed import Fed
from crmferry.syncing.copy.records import Records, ids_table
from crmferry.syncing.feeding import fed_entries, wanted_feeds
from crmferry.syncing.run import Run
from crmferry.syncing.steps.links import reread_due_links
from crmferry.syncing.writer import open_writer

_WORKERS = 10


async def audit(session: Session, options: AuditOptions) -> AuditSummary:
    address, include = Address.of(options), split_list(options.tables)
    async with (
        session.catalog(options) as catalog,
        open_writer(address, create=False, read_only=not options.repair, audit=True) as writer,
    ):
        if not include:
            await catalog.types()  # while the account is being named
        account = await catalog.account()
        run = preparation.begin(catalog, writer, account, _WORKERS)
        entries = await preparation.readable(
            run, _in_copy(run, await catalog.choose(include, [], writer.state.tables))
        )
        await preparation.note_lost_customs(run, include, [])
        for name in run.completeness.keys() - writer.state.tables.keys():
            del run.completeness[name]
        summary = AuditSummary(destination=writer.destination.name, account_id=account.id)
        if not include:
            summary.needs_sync += (f"{name} was dropped" for name in writer.state.dropped)
            summary.needs_sync += (
                f"The last sync could not make {name}" for name in writer.state.copy.absent
            )
        types = dict.fromkeys(entry.type for entry in entries if isinstance(entry, Objects | Links))
        sources = await tasks.gather(
            _source(run, each, Objects(each) in entries, summary.needs_sync) for each in types
        )
        await preparation.attach(
            run, entries, dict(zip(types, sources, strict=True)), await _feeds(run, entries)
        )
        writer.state.copy.unlinkable.clear()
        writer.saving = options.repair

        findings, chosen = Findings(options.repair, summary.tables), {entry.name for entry in entries}

        async def audit_source(table: Records) -> None:
            if isinstance(table, Fed):
                await audit_fed(run, findings, table)
            else:
                await audit_records(run, findings, table, reported=table.name in chosen)
            state = table.state
            if options.repair and state.half_loaded and (isinstance(table, Fed) or table.name in chosen):
                # The repair has fetched, or queued, all that the load had yet to.
                state.watermark = state.since = state.watermark or run.started
                state.mark_read(EVERYTHING, run.started)

        if not options.repair:
            summary.needs_sync += _half_loaded(run, chosen)
        await run.for_each(run.lookups, partial(audit_lookup, run, findings))
        await run.for_each(run.records, audit_source)
        await run.for_each(run.children, partial(audit_children, run, findings))
        if run.links:
            await confirm_empty(catalog)
        await run.for_each(run.links, partial(audit_links, run, findings))
        if options.repair:
            await reread_due_links(run)
    summary.differences = sum(each.missing + each.extra + each.different for each in summary.tables.values())
    summary.repaired = options.repair
    outcome.finish(run, summary, catalog.client.calls, catalog.client.rate_limited)
    return summary


def _half_loaded(run: Run, chosen: Container[str]) -> list[str]:
    names = (
        each.fed.name if isinstance(each, Fed) else each.name
        for each in run.records
        if each.state.half_loaded
    )
    return [f"The first load of {name} is unfinished" for name in dict.fromkeys(names) if name in chosen]


def _in_copy(run: Run, chosen: Mapping[Entry, bool]) -> dict[Entry, bool]:
    held = run.store.state.tables
    for entry, named in chosen.items():
        if named and entry.name not in held:
            raise UsageError(
                f"The copy has no table {entry.name}. Add it with `crmferry sync --tables {entry.name}`."
            )
    return {entry: named for entry, named in chosen.items() if entry.name in held}


async def _feeds(run: Run, entries: list[Entry]) -> dict[Feed, list[Column]]:
    """The feeds that the last sync followed, with the columns of their indexes."""
    state, found = run.store.state, {}
    for entry in fed_entries(entries):
        if any(state.tables[entry.name].sources.values()):
            for feed in await wanted_feeds(run, entry, state.copy.choices):
                if index := state.tables.get(index_name(feed.table, feed.type)):
                    stored = (
                        (index.columns.get(each.property_name), each.source) for each in feed.shape.columns
                    )
                    found[feed] = [column.column(source) for column, source in stored if column]
    return found


async def _source(
    run: Run, object_type: ObjectType, audited: bool, needs_sync: list[str]
) -> tuple[str, list[Column]]:
    """The table that holds a type's records, and the columns of it to compare."""
    tables = run.store.state.tables
    if not audited:
        names = [name for name in (object_type.table, ids_table(object_type)) if name in tables]
        if not names:
            raise UsageError(
                f"The table {object_type.table} was dropped, so its links cannot be audited. Sync first."
            )
        return max(names, key=lambda name: tables[name].watermark or EPOCH), []
    state = tables[object_type.table]
    chosen = choices.for_table(run.store.state.copy.choices, object_type.table)
    wanted, _ = await choices.wanted_properties(run.catalog, object_type, chosen, state)
    existing = {
        name.lower() for name in (await run.writer.ask(run.store.destination.columns))[object_type.table]
    }
    for name, held in state.columns.items():
        if held.filled and held.name.lower() not in existing:
            needs_sync.append(f"{object_type.table}.{held.name} was dropped")
        elif name in wanted.forbidden and not held.purged:
            needs_sync.append(
                f"{object_type.table}.{held.name} is sensitive or excluded, and has yet to be purged"
            )
    if state.ours and state.last_state == "partial":  # adding them was put off
        lacking = set(state.withheld).intersection(each.name for each in wanted.properties)
        needs_sync += (f"{object_type.table} has no column for {name}" for name in sorted(lacking))
    stored = ((state.columns.get(each.name), each) for each in wanted.properties)
    columns = [column.column(each) for column, each in stored if column and column.filled]
    return object_type.table, columns
