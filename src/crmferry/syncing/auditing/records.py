"""Audits object tables cell by cell, and the tables that are worked out from records."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

import pyarrow as pa

from crmferry import tasks
from crmferry.catalog.schema import ID, Type
from crmferry.catalog.values import EPOCH, parse
from crmferry.destinations.base import Among
from crmferry.hubspot import records
from crmferry.hubspot.records import PAGE, RecordBatch
from crmferry.reading.batches import Page
from crmferry.reading.scan import Scan
from crmferry.reading.search_values import INDEX_LAG
from crmferry.spans import EVERYTHING
from crmferry.syncing.auditing.findings import Findings, Kind
from crmferry.syncing.copy.fed import Fed
from crmferry.syncing.copy.records import Records, covered_by, dates_in
from crmferry.syncing.run import Run
from crmferry.syncing.steps.changes import scan_query
from crmferry.syncing.steps.reread import find_departures, reread_due
from crmferry.syncing.steps.sweep import sliced

_COMPARED_BYTES = 16 * 2**20


async def audit_records(run: Run, findings: Findings, table: Records, *, reported: bool) -> None:
    """One that is not `reported` is read only to learn which links are pending."""
    pending = findings.pending[table.type.table]
    wrong: dict[int, tuple[Kind, Sequence[str]]] = {}
    unseen: set[int] = set()

    def compare(pages: list[Page]) -> None:
        rows = table.typed(table.shape, pages)
        fresh = set(rows[ID.name].to_pylist())
        held = table.dates(covered_by(pages) if any(page.span for page in pages) else Among(ID, fresh))
        pending.update(_edited_since(table, rows, held))
        unseen.update(held.keys() - fresh)
        wrong.update(dict.fromkeys(fresh - held.keys() - pending, ("missing", ())))
        for id_, columns in table.differing(rows, (fresh & held.keys()) - pending).items():
            wrong[id_] = "different", columns

    async def ask_about(ids: Sequence[int]) -> None:
        batch = await records.batch_read(run.client, table.type, ids, table.shape.names)
        await run.writer.ask(compare, [table.shape.page([each for each in batch.results if each.id in ids])])
        for id_, lately in (await _departed(run, table, ids, batch)).items():
            if lately:
                pending.add(id_)
            else:
                wrong[id_] = "extra", ()

    checked = await _scan(run, table, compare)
    await tasks.for_each(tasks.chunks(sorted(unseen), PAGE), ask_about, run.client.connections)
    if not reported:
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
        pending = _edited_since(table, table.shape.typed(pages), table.dates(Among(ID, ids)))
        found.pending += len(pending)
        found.checked += table.feed.rows(pages).num_rows
        unseen.update(table.strays(covered_by(pages)) - ids)
        diff = table.diff(pages, ids - pending)
        findings.add_rows(diff)
        wrong.update(row[diff.table.columns.index(ID)] for row in diff.rows)

    await _scan(run, table, compare)
    for ids in tasks.chunks(sorted(unseen), PAGE):
        batch = await records.batch_read(run.client, table.type, ids, ())
        for id_, lately in (await _departed(run, table, ids, batch)).items():
            if lately:
                found.pending += 1
            else:
                findings.add(table.fed.name, "extra", {table.feed.owner.name: table.feed.label, ID.name: id_})
                wrong.add(id_)
    if findings.repair and wrong:
        await run.writer.commit(partial(table.queue, wrong))
        await reread_due(run, table)


async def _scan(run: Run, table: Records, compare: Callable[[list[Page]], None]) -> int:
    """Read every record that the table answers for, compare many at a time, and return their number."""
    waiting: list[Page] = []
    count = 0
    scan = Scan(table.type, table.shape, query=scan_query(table))
    slices, are_small = await sliced(run, table, [EVERYTHING])
    # With opaque cursors only search could read the slices, and an audit does not take its word.
    if are_small and await records.cursors_are_ids(run.client, table.type):
        scan = replace(scan, spans=slices, presliced=True)

    async def emit(page: Page) -> None:
        nonlocal waiting, count
        waiting.append(page)
        count += len(page.ids)
        run.progress.advance(table.name, len(page.ids))
        if sum(each.nbytes for each in waiting) > _COMPARED_BYTES:
            full, waiting = waiting, []
            await run.writer.ask(compare, full)

    await scan.run(run.client, emit)
    await run.writer.ask(compare, waiting)
    return count


def _last_sync(table: Records) -> datetime:
    return table.state.watermark or EPOCH + INDEX_LAG


def _edited_since(table: Records, rows: pa.Table, held: Mapping[int, datetime | None]) -> set[int]:
    """The records that were created or edited since the last sync."""
    last_sync = _last_sync(table)

    def is_later(id_: int, date: datetime) -> bool:
        if id_ not in held:
            return date >= last_sync
        # An edit from just before the last sync may not have reached search in time for it.
        return date > max(held[id_] or date, last_sync - INDEX_LAG)

    return {id_ for id_, date in dates_in(rows).items() if date and is_later(id_, date)}


async def _departed(run: Run, table: Records, ids: Sequence[int], batch: RecordBatch) -> dict[int, bool]:
    """The records that a batch read shows to have left, each with whether that was since the last sync."""
    left: dict[int, datetime | None] = {
        loser: parse(record.updated_at, Type.TIMESTAMP)
        for record in batch.results
        for loser in record.merged_ids.intersection(ids)
    }
    absent = set(ids).difference(left, (record.id for record in batch.results))
    for id_, departure in (await find_departures(run.client, table.type, list(absent), batch)).items():
        left[id_] = departure.at
    return {id_: at is not None and at >= _last_sync(table) for id_, at in left.items()}
