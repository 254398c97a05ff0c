"""Audits the tables that are compared row by row: look-ups, links, members and submissions."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from crmferry import tasks
from crmferry.catalog.schema import Table
from crmferry.catalog.values import EPOCH
from crmferry.errors import RefusedError
from crmferry.reading.links import LinkPage
from crmferry.spans import EVERYTHING, Span
from crmferry.syncing.auditing.findings import Findings, Kind
from crmferry.syncing.copy.children import Children
from crmferry.syncing.copy.links import Links, LinksRead
from crmferry.syncing.copy.store import RowDiff
from crmferry.syncing.run import Run
from crmferry.syncing.state import Parent
from crmferry.syncing.steps import lookups
from crmferry.syncing.steps.links import scan_links


async def audit_lookup(run: Run, findings: Findings, table: Table) -> None:
    diff = await lookups.diff(run, table)
    held = await run.writer.ask(run.store.destination.count, table)
    findings.of(table.name).checked = held + len(diff.missing)
    findings.add_rows(diff)
    if findings.repair:
        await run.writer.put(run.store.mend, diff)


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
    table.sizes, dated = await table.family.parents(run.catalog), table.family.dated.name

    async def report(diff: RowDiff, last_read: datetime) -> None:
        findings.add_rows(diff, lambda kind, row: kind != "extra" and (row.get(dated) or EPOCH) >= last_read)
        if findings.repair:
            await run.writer.put(run.store.mend, diff)

    async def read(parent: str) -> None:
        last_read = table.state.parents.get(parent, Parent()).read
        try:
            async for stretch in table.family.read(run.client, parent, None):
                findings.of(table.name).checked += stretch.rows.num_rows
                await report(await run.writer.ask(table.diff, stretch), last_read)
        except RefusedError as error:
            run.warn(f"{table.name}: {parent} could not be compared. {error}")

    await tasks.for_each(table.sizes, read, run.client.connections)
    await report(await run.writer.ask(table.orphans), run.started)
