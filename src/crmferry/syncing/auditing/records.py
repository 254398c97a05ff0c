"""Audits object tables cell by cell, and the tables that are worked out from records."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from crmferry import tasks
from crmferry.catalog.schema import ID, Type
from crmferry.catalog.values import parse
from crmferry.destinations.base import Among
from crmferry.hubspot import records
from crmferry.hubspot.records import PAGE
from crmferry.reading.batches import Page
from crmferry.reading.by_id import read_by_id, some_of
from crmferry.reading.scan import Doubts, Scan
from crmferry.reading.spans import EVERYTHING
from crmferry.reading.totals import Arrivals, Unlisted
from crmferry.syncing.auditing.comparison import Comparison, edited_since, is_since_sync
from crmferry.syncing.auditing.findings import Findings
from crmferry.syncing.copy.fed import Fed
from crmferry.syncing.copy.records import Records, covered_by
from crmferry.syncing.run import Run
from crmferry.syncing.steps.changes import scan_query
from crmferry.syncing.steps.reread import find_departures, reread_due
from crmferry.syncing.steps.sweep import sliced

_BATCH_BYTES = 16 * 2**20


async def audit_records(run: Run, findings: Findings, table: Records, *, reported: bool) -> None:
    """One that is not `reported` is read only to learn which links are pending."""
    pending = findings.pending[table.type.table]
    comparison = Comparison(table, pending)
    wrong, checked = comparison.wrong, 0

    async def ask_about(ids: Sequence[int]) -> None:
        nonlocal checked
        page, departed = await _ask_about(run, table, ids)
        checked += len(page.ids)
        await run.writer.ask(comparison.take_asked, page)
        for id_, lately in departed.items():
            if lately:
                pending.add(id_)
            else:
                wrong[id_] = "extra", ()

    checked, unlisted = await _scan(run, table, comparison.take_scanned)
    await run.writer.ask(comparison.flush)
    unseen = sorted(comparison.unseen.union(unlisted))
    await tasks.for_each(tasks.chunks(unseen, PAGE), ask_about, run.client.connections)
    if not reported:
        if missing := [id_ for id_, (kind, _) in sorted(wrong.items()) if kind == "missing"]:
            lack = f"The copy lacks the {table.type.table} {some_of(missing)}, and so their links."
            run.fall_short(table.type.links_table, f"{lack} Run `crmferry sync`.")
        return
    found = findings.of(table.name)
    found.checked, found.pending = checked, len(pending)
    for id_, (kind, columns) in sorted(wrong.items()):
        findings.add(table.name, kind, {ID.name: id_}, columns)
    if findings.repair and wrong:
        await run.writer.commit(partial(table.distrust, wrong))
        await reread_due(run, table)


async def audit_fed(run: Run, findings: Findings, table: Fed) -> None:
    found = findings.of(table.fed.name)
    wrong: set[int] = set()
    unseen: set[int] = set()

    def compare(pages: list[Page]) -> None:
        ids = {id_ for page in pages for id_ in page.ids}
        pending = edited_since(table, table.shape.typed(pages), table.dates(Among(ID, ids)))
        found.pending += len(pending)
        found.checked += table.feed.rows(pages).num_rows
        unseen.update(table.strays(covered_by(pages)) - ids)
        diff = table.diff(pages, ids - pending)
        findings.add_rows(diff)
        wrong.update(row[diff.table.columns.index(ID)] for row in diff.rows)

    _, unlisted = await _scan(run, table, compare)
    for ids in tasks.chunks(sorted(unseen.union(unlisted)), table.shape.page_size):
        page, departed = await _ask_about(run, table, ids)
        await run.writer.ask(compare, [page])
        for id_, lately in departed.items():
            if lately:
                found.pending += 1
            else:
                findings.add(table.fed.name, "extra", {table.feed.owner.name: table.feed.label, ID.name: id_})
                wrong.add(id_)
    if findings.repair and wrong:
        await run.writer.commit(partial(table.queue, wrong))
        await reread_due(run, table)


async def _scan(run: Run, table: Records, compare: Callable[[list[Page]], None]) -> tuple[int, list[int]]:
    """Read every record that the table should have, and compare many at a time.

    Gives their number, and the ids of any that HubSpot has but did not give.
    """
    waiting: list[Page] = []
    count, arrivals = 0, Arrivals(run.catalog, table.type)
    scan = Scan(table.type, table.shape, query=None if table.state.half_loaded else scan_query(table))
    slices, are_small = await sliced(run, table, [EVERYTHING])
    # With opaque cursors only search could read the slices, and an audit does not take its word.
    if are_small and not table.state.half_loaded and await records.cursors_are_ids(run.client, table.type):
        scan = replace(scan, spans=slices, presliced=True)

    async def emit(page: Page) -> None:
        nonlocal waiting, count
        waiting.append(page)
        arrivals.add(page)
        count += len(page.ids)
        run.progress.advance(table.name, len(page.ids))
        if sum(each.nbytes for each in waiting) > _BATCH_BYTES:
            full, waiting = waiting, []
            await run.writer.ask(compare, full)

    doubts = await scan.run(run.client, emit)
    await run.writer.ask(compare, waiting)
    unlisted = Unlisted(unnamed=doubts.unnamed) if scan.query else await arrivals.unlisted()
    run.doubt(table, Doubts(unnamed=unlisted.unnamed))
    return count, [*doubts.unanswered, *unlisted.ids]


async def _ask_about(run: Run, table: Records, ids: Sequence[int]) -> tuple[Page, dict[int, bool]]:
    """Those of these records that HubSpot has; and the held ones that have left, with whether that is pending."""
    answer = await read_by_id(run.client, table.type, ids, table.shape.names, table.shape.history)
    table.unanswered.update(answer.unanswered)
    by_id = {record.id: record for record in answer.records}
    held = await run.writer.ask(table.holding, ids)
    departed = {}
    for id_, departure in (await find_departures(run.client, table.type, held, answer)).items():
        survivor = by_id.get(answer.merged.get(id_, id_))
        at = parse(survivor.updated_at, Type.TIMESTAMP) if survivor else departure.at
        departed[id_] = at is not None and is_since_sync(table, id_, at)
    return table.shape.page([by_id[id_] for id_ in ids if id_ in by_id]), departed
