"""Audits the tables that are compared row by row: look-ups, links, members and submissions."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from crmferry.catalog.schema import Table
from crmferry.catalog.values import EPOCH, moment
from crmferry.reading.links import LinkPage
from crmferry.reading.lookups import DESCRIBING, described_types
from crmferry.reading.spans import EVERYTHING, Span
from crmferry.syncing.auditing.findings import Findings, Kind
from crmferry.syncing.copy.children import Children
from crmferry.syncing.copy.links import Links, LinksRead
from crmferry.syncing.copy.store import RowDiff
from crmferry.syncing.run import Run
from crmferry.syncing.steps import lookups
from crmferry.syncing.steps.links import scan_links


async def audit_lookup(run: Run, findings: Findings, table: Table) -> None:
    diff = await lookups.diff(run, table)
    held = await run.writer.ask(run.store.destination.count, table)
    findings.of(table.name).checked = held + len(diff.missing)
    synced = run.store.state.tables[table.name].last_success
    redefined = await _redefined(run, synced) if synced and table.name in DESCRIBING else set()

    def is_pending(kind: Kind, row: Mapping[str, Any]) -> bool:
        if (row.get("table_name"), row.get("property") or row.get("name")) in redefined:
            return True
        changed = row.get("updated_at") or row.get("created_at")
        return bool(kind != "extra" and synced and changed and changed >= synced)

    findings.add_rows(diff, is_pending)
    if findings.repair:
        await run.writer.put(run.store.mend, diff)


async def _redefined(run: Run, since: datetime) -> set[tuple[str, str]]:
    """The tables' properties that were made or edited lately. Their rows have no dates of their own."""
    described, _ = await described_types(run.catalog, run.store.state.copy.choices.sensitive)
    return {
        (object_type.table, each.name)
        for object_type, definitions in described.items()
        for each in definitions
        if (moment(each.updated_at or each.created_at) or EPOCH) >= since
    }


async def audit_links(run: Run, findings: Findings, table: Links) -> None:
    def is_pending(_: Kind, link: Mapping[str, Any]) -> bool:
        pending = findings.pending
        return (
            link["from_id"] in pending[table.source.type.table] or link["to_id"] in pending[link["to_table"]]
        )

    async def emit(_: Span, page: LinkPage) -> None:
        diff = await run.writer.ask(table.diff, page)
        findings.of(table.name).checked += len(page.rows)
        findings.add_rows(diff, is_pending)
        if findings.repair and diff.rows:
            await run.writer.put(table.apply, LinksRead(page))

    await scan_links(run, table, [EVERYTHING], emit)


async def audit_children(run: Run, findings: Findings, table: Children) -> None:
    family, state, completeness = table.family, table.state, run.completeness[table.name]
    table.sizes = await family.parents(run.catalog, completeness)

    async def report(diff: RowDiff, pending_from: datetime) -> None:
        def is_pending(kind: Kind, row: Mapping[str, Any]) -> bool:
            return kind != "extra" and (row.get(family.dated.name) or EPOCH) >= pending_from

        findings.add_rows(diff, is_pending)
        if findings.repair:
            await run.writer.put(run.store.mend, diff)

    async def read(id_: str) -> None:
        if parent := state.parents.get(id_):
            pending_from = run.started if parent.read == EPOCH else parent.read
        else:  # it is new since the last sync, if one has got this far
            pending_from = EPOCH if state.loaded else run.started
        async for stretch in family.read(run.catalog, id_, None):
            findings.of(table.name).checked += stretch.rows.num_rows
            await report(await run.writer.ask(table.diff, stretch), pending_from)

    _, unread = await family.for_each(run.catalog, table.sizes, read, completeness, run.client.connections)
    for reason in unread.values():
        run.fall_short(table.name, reason)
    if completeness.state == "complete":
        await report(await run.writer.ask(table.orphans), run.started)
