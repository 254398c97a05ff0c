"""Reads every record again, and tells a difference from a change that the next sync will bring."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

import pyarrow as pa

from crmferry import tasks
from crmferry.catalog.schema import ID, Type
from crmferry.catalog.values import EPOCH, parse
from crmferry.destinations.base import Among, Where
from crmferry.hubspot import records
from crmferry.hubspot.records import INDEX_LAG, PAGE
from crmferry.reading.by_id import read_by_id, some_of
from crmferry.reading.pages import Page
from crmferry.reading.scan import Scan, overcounted
from crmferry.reading.spans import EVERYTHING, Span
from crmferry.reading.totals import Arrivals, Unlisted
from crmferry.syncing.copy.records import RecordsCopy, dates_in, in_spans
from crmferry.syncing.findings import Findings, Kind
from crmferry.syncing.records.follow import sliced
from crmferry.syncing.records.reread import find_departures, reread_due
from crmferry.syncing.run import Run

_BATCH_BYTES = 16 * 2**20

_COMPARED_BYTES = 8 * 2**20


async def audit_records(run: Run, findings: Findings, table: RecordsCopy, *, reported: bool) -> None:
    """One that is not `reported` is read only to learn which links are pending."""
    pending = findings.pending[table.type.table]
    comparison = _Comparison(table, pending)
    wrong, checked = comparison.wrong, 0

    async def ask_about(ids: Sequence[int]) -> None:
        nonlocal checked
        page, departed = await ask_by_id(run, table, ids)
        checked += len(page.ids)
        await run.writer.ask(comparison.take_asked, page)
        for id_, lately in departed.items():
            if lately:
                pending.add(id_)
            else:
                wrong[id_] = "extra", ()

    checked, unlisted = await scan_whole(run, table, comparison.take_scanned)
    await run.writer.ask(comparison.flush)
    unseen = sorted(comparison.unseen.union(unlisted))
    await tasks.for_each(tasks.chunks(unseen, PAGE), ask_about, run.client.connections)
    if not reported:
        if missing := [id_ for id_, (kind, _) in sorted(wrong.items()) if kind == "missing"]:
            lack = f"The copy lacks the {table.type.table} {some_of(missing)}, and so their links."
            run.report.fall_short(table.type.links_table, f"{lack} Run `crmferry sync`.")
        return
    found = findings.of(table.name)
    found.checked, found.pending = checked, len(pending)
    for id_, (kind, columns) in sorted(wrong.items()):
        findings.add(table.name, kind, {ID.name: id_}, columns)
    if findings.repair and wrong:
        await run.writer.commit(partial(table.distrust, wrong))
        await reread_due(run, table)


async def scan_whole(
    run: Run, table: RecordsCopy, compare: Callable[[list[Page]], None]
) -> tuple[int, list[int]]:
    """Read every record that the table should have, and compare many at a time.

    Gives their number, and the ids of any that HubSpot has but did not give.
    """
    waiting: list[Page] = []
    count, arrivals = 0, Arrivals(run.catalog, table.type)
    scan = Scan(table.type, table.shape, query=None if table.state.half_loaded else table.scan_scope)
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
    run.report.fall_short(table.name, *overcounted(table.type, unlisted.unnamed))
    return count, [*doubts.unanswered, *unlisted.ids]


async def ask_by_id(run: Run, table: RecordsCopy, ids: Sequence[int]) -> tuple[Page, dict[int, bool]]:
    """Those of these records that HubSpot has; and the held ones that have left, with whether that is pending."""
    answer = await read_by_id(run.client, table.type, ids, table.shape.names, table.shape.history)
    table.unanswered.update(answer.unanswered)
    by_id = {record.id: record for record in answer.records}
    held = await run.writer.ask(table.holding, ids)
    departed = {}
    for id_, departure in (await find_departures(run.client, table.type, held, answer)).items():
        survivor = by_id.get(answer.merged.get(id_, id_))
        at = parse(survivor.updated_at, Type.TIMESTAMP) if survivor else departure.at
        departed[id_] = at is not None and _is_since_sync(table, id_, at)
    return table.shape.page([by_id[id_] for id_ in ids if id_ in by_id]), departed


class _Comparison:
    """Every method blocks."""

    def __init__(self, table: RecordsCopy, pending: set[int]) -> None:
        self._table = table
        self._pending = pending
        self._gathered: list[pa.Table] = []
        self._covered: list[Span] = []
        self.wrong: dict[int, tuple[Kind, Sequence[str]]] = {}
        self.unseen: set[int] = set()
        """The held records that the scan has passed without seeing."""

    def take_scanned(self, pages: list[Page]) -> None:
        """Rows of long texts are gathered further as digests, since a database unpacks thousands to give a few."""
        self._gathered.append(self._table.comparable(pages))
        self._covered += (page.span for page in pages if page.span)
        if sum(rows.get_total_buffer_size() for rows in self._gathered) > _COMPARED_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._gathered:
            self._compare(pa.concat_tables(self._gathered), in_spans(self._covered))
            self._gathered, self._covered = [], []

    def take_asked(self, page: Page) -> None:
        self._compare(self._table.comparable([page]), Among(ID, page.ids))

    def _compare(self, rows: pa.Table, where: Where) -> None:
        fresh, held, pending = set(rows[ID.name].to_pylist()), self._table.dates(where), self._pending
        pending.update(edited_since(self._table, rows, held))
        self.unseen.update(held.keys() - fresh)
        self.wrong.update(dict.fromkeys(fresh - held.keys() - pending, ("missing", ())))
        for id_, columns in self._table.differing(rows, (fresh & held.keys()) - pending).items():
            self.wrong[id_] = "different", columns


def _is_since_sync(table: RecordsCopy, id_: int, at: datetime) -> bool:
    """Whether the last sync could not have known that the record came or went at this time.

    Search may have shown it too late. That is no excuse if the record's range has been listed since.
    """
    state = table.state
    if state.watermark is None:
        return False
    if state.half_loaded:
        return at >= state.watermark
    return at >= min(state.watermark, max(state.watermark - INDEX_LAG, state.checked_at(id_)))


def edited_since(table: RecordsCopy, rows: pa.Table, held: Mapping[int, datetime | None]) -> set[int]:
    """The records that were created or edited since the last sync."""
    synced = table.state.watermark or EPOCH + INDEX_LAG

    def is_later(id_: int, date: datetime) -> bool:
        if id_ not in held:
            return _is_since_sync(table, id_, date)
        # An edit from just before the last sync may not have reached search in time for it.
        return date > max(held[id_] or date, synced - INDEX_LAG)

    return {id_ for id_, date in dates_in(rows).items() if date and is_later(id_, date)}
