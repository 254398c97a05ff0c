"""Compares one table at a time, and tells a difference from a change that the next sync will bring."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, Literal

import pyarrow as pa

from crmferry import tasks
from crmferry.catalog.schema import ID, UPDATED_AT, Table, Type
from crmferry.catalog.values import EPOCH, parse
from crmferry.destinations.base import Among
from crmferry.errors import RefusedError
from crmferry.hubspot import records
from crmferry.hubspot.records import PAGE, RecordBatch
from crmferry.reading.batches import Page
from crmferry.reading.links import LinkPage
from crmferry.reading.scan import Scan
from crmferry.reading.search_values import INDEX_LAG
from crmferry.spans import EVERYTHING, Span
from crmferry.summaries.sync import Difference, TableAudit
from crmferry.syncing.copy.children import Children
from crmferry.syncing.copy.fed import Fed
from crmferry.syncing.copy.links import Links, LinksRead
from crmferry.syncing.copy.records import Records, in_spans
from crmferry.syncing.copy.store import Row, RowDiff
from crmferry.syncing.run import Run
from crmferry.syncing.state import Parent
from crmferry.syncing.steps import lookups
from crmferry.syncing.steps.changes import in_scope
from crmferry.syncing.steps.links import scan_links
from crmferry.syncing.steps.reread import departures, reread_due

_NAMED = 1000
_COMPARED_BYTES = 16 * 2**20
_Kind = Literal["missing", "extra", "different"]


class Auditor:
    def __init__(self, run: Run, findings: dict[str, TableAudit], *, repair: bool) -> None:
        self._run = run
        self._findings = findings
        self._repair = repair
        self._pending: defaultdict[str, set[int]] = defaultdict(set)

    def _found(self, table: str, kind: _Kind, key: dict[str, object], columns: Sequence[str] = ()) -> None:
        findings = self._findings[table]
        setattr(findings, kind, getattr(findings, kind) + 1)
        if len(findings.differences) < _NAMED:
            findings.differences.append(Difference(kind=kind, key=key, columns=list(columns)))

    def _found_rows(self, diff: RowDiff, pending: Iterable[Row] = ()) -> None:
        table, excused = diff.table, set(pending)
        self._findings[table.name].pending += len(excused)
        kinds: dict[_Kind, list[Row]] = {
            "missing": diff.missing,
            "extra": diff.extra,
            "different": diff.different,
        }
        for kind, rows in kinds.items():
            for row in (row for row in rows if row not in excused):
                cells = dict(zip(table.by_name, row, strict=True))
                self._found(table.name, kind, {name: cells[name] for name in table.key})

    async def lookup(self, table: Table) -> None:
        diff = await lookups.diff(self._run, table)
        held = await self._run.writer.ask(self._run.store.destination.count, table)
        self._findings[table.name] = TableAudit(checked=held + len(diff.missing))
        self._found_rows(diff)
        if self._repair:
            await self._run.writer.put(self._run.store.mend, diff)

    async def links(self, table: Links) -> None:
        run, findings = self._run, self._findings.setdefault(table.name, TableAudit())
        own = self._pending[table.source.type.table]

        async def emit(_: Span, page: LinkPage) -> None:
            diff = await run.writer.ask(table.diff, page)
            findings.checked += len(page.rows)
            links: list[Any] = diff.missing + diff.extra + diff.different
            self._found_rows(
                diff, (link for link in links if link[0] in own or link[2] in self._pending[link[1]])
            )
            if self._repair and links:
                await run.writer.put(table.apply, LinksRead(page))

        await scan_links(run, table, [EVERYTHING], emit)

    async def children(self, table: Children) -> None:
        run, findings = self._run, self._findings.setdefault(table.name, TableAudit())
        table.sizes, dated = await table.family.parents(run.catalog), table.family.dated

        async def found(diff: RowDiff, since: datetime) -> None:
            at = diff.table.columns.index(dated) if dated in diff.table.columns else None
            rows: list[Any] = diff.missing + diff.different
            self._found_rows(diff, (row for row in rows if at is not None and (row[at] or EPOCH) >= since))
            if self._repair:
                await run.writer.put(run.store.mend, diff)

        async def read(parent: str) -> None:
            try:
                async for stretch in table.family.read(run.client, parent, None):
                    findings.checked += stretch.rows.num_rows
                    await found(
                        await run.writer.ask(table.diff, stretch),
                        table.state.parents.get(parent, Parent()).read,
                    )
            except RefusedError as error:
                run.warn(f"{table.name}: {parent} could not be compared. {error}")

        await tasks.for_each(table.sizes, read, run.client.connections)
        await found(await run.writer.ask(table.orphans), run.started)

    async def fed(self, table: Fed) -> None:
        run, findings = self._run, self._findings.setdefault(table.fed.name, TableAudit())
        wrong: set[int] = set()
        unseen: set[int] = set()

        def compare(page: Page) -> RowDiff:
            assert page.span is not None
            pending = _pending(table, table.shape.typed([page]), table.dates(Among(ID, page.ids)))
            findings.pending += len(pending)
            findings.checked += table.feed.rows([page]).num_rows
            unseen.update(table.strays(in_spans([page.span])).difference(page.ids))
            return table.diff([page], set(page.ids) - pending)

        async def emit(page: Page) -> None:
            diff = await run.writer.ask(compare, page)
            self._found_rows(diff)
            rows: list[Any] = diff.missing + diff.different + diff.extra
            wrong.update(row[1] for row in rows)

        await Scan(table.type, table.shape, query=None if table.state.loaded else in_scope(table)).run(
            run.client, emit
        )
        for ids in tasks.chunks(sorted(unseen), PAGE):
            for id_, at in (
                await self._departed(table, ids, await records.batch_read(run.client, table.type, ids, ()))
            ).items():
                if at and at >= _last_sync(table):
                    findings.pending += 1
                else:
                    self._found(
                        table.fed.name, "extra", {table.feed.owner.name: table.feed.label, ID.name: id_}
                    )
                    wrong.add(id_)
        if self._repair and wrong:
            await run.writer.commit(partial(table.queue, wrong))
            await reread_due(run, table)

    async def records(self, table: Records, *, audited: bool) -> None:
        """Compare an object table. One that is not `audited` is read only to learn which links are pending."""
        run, waiting = self._run, list[Page]()
        findings = TableAudit()
        wrong: dict[int, tuple[_Kind, Sequence[str]]] = {}
        unseen: set[int] = set()
        run.progress.expect(table.name, await run.writer.ask(table.count))

        async def compare() -> None:
            pages = waiting.copy()
            waiting.clear()
            found, passed_over = await run.writer.ask(self._compare, table, pages)
            wrong.update(found)
            unseen.update(passed_over)

        async def emit(page: Page) -> None:
            waiting.append(page)
            findings.checked += len(page.ids)
            run.progress.advance(table.name, len(page.ids))
            if sum(each.nbytes for each in waiting) > _COMPARED_BYTES:
                await compare()

        query = None if table.state.loaded else in_scope(table)
        await Scan(table.type, table.shape, query=query).run(run.client, emit)
        await compare()

        async def settle(ids: Sequence[int]) -> None:
            wrong.update(await self._settle(table, ids))

        await tasks.for_each(tasks.chunks(sorted(unseen), PAGE), settle, run.client.connections)
        if not audited:
            return
        self._findings[table.name] = findings
        findings.pending = len(self._pending[table.type.table])
        for id_, (kind, columns) in sorted(wrong.items()):
            self._found(table.name, kind, {ID.name: id_}, columns)
        if self._repair and wrong:
            await run.writer.commit(partial(table.distrust, wrong))
            await reread_due(run, table)

    def _compare(
        self, table: Records, pages: list[Page]
    ) -> tuple[dict[int, tuple[_Kind, Sequence[str]]], set[int]]:
        """What is wrong in these pages, and the held records in their spans that they lack."""
        rows, spans = table.typed(table.shape, pages), [page.span for page in pages if page.span]
        fresh = set(rows[ID.name].to_pylist())
        held = table.dates(in_spans(spans) if spans else Among(ID, fresh))
        pending = _pending(table, rows, held)
        self._pending[table.type.table] |= pending
        wrong: dict[int, tuple[_Kind, Sequence[str]]] = dict.fromkeys(
            fresh - held.keys() - pending, ("missing", ())
        )
        differing = table.differing(rows, (fresh & held.keys()) - pending)
        wrong.update({id_: ("different", columns) for id_, columns in differing.items()})
        return wrong, held.keys() - fresh

    async def _settle(self, table: Records, ids: Sequence[int]) -> dict[int, tuple[_Kind, Sequence[str]]]:
        """Ask about held records that the scan did not meet."""
        run, last_sync = self._run, _last_sync(table)
        batch = await records.batch_read(run.client, table.type, ids, table.shape.names)
        alive = [record for record in batch.results if record.id in ids]
        wrong, _ = await run.writer.ask(self._compare, table, [table.shape.page(alive)])
        for id_, at in (await self._departed(table, ids, batch)).items():
            if at and at >= last_sync:
                self._pending[table.type.table].add(id_)
            else:
                wrong[id_] = ("extra", ())
        return wrong

    async def _departed(
        self, table: Records, ids: Sequence[int], batch: RecordBatch
    ) -> dict[int, datetime | None]:
        """The records that a batch read shows to have left, each with when, if HubSpot says."""
        left: dict[int, datetime | None] = {
            loser: parse(record.updated_at, Type.TIMESTAMP)
            for record in batch.results
            for loser in record.merged_ids.intersection(ids)
        }
        absent = set(ids).difference(left, (record.id for record in batch.results))
        return left | {
            id_: why.at
            for id_, why in (await departures(self._run.client, table.type, list(absent), batch)).items()
        }


def _pending(table: Records, rows: pa.Table, held: Mapping[int, datetime | None]) -> set[int]:
    """The records that were created or edited since the last sync."""
    last_sync, dates = (
        _last_sync(table),
        zip(rows[ID.name].to_pylist(), rows[UPDATED_AT.name].to_pylist(), strict=True),
    )
    return {
        id_
        for id_, date in dates
        # An edit from just before the last sync may not have reached search in time for it.
        if date
        and (date >= last_sync if id_ not in held else date > max(held[id_] or date, last_sync - INDEX_LAG))
    }


def _last_sync(table: Records) -> datetime:
    return table.state.watermark or EPOCH + INDEX_LAG
