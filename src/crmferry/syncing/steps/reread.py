"""Rereads the records that other steps have queued, and finds out why any of them has left HubSpot."""

import asyncio
import contextlib
from collections.abc import Collection, Coroutine, Sequence
from functools import partial
from typing import Any, TypeVar

from crmferry import tasks
from crmferry.catalog.schema import Type
from crmferry.catalog.values import parse
from crmferry.errors import RefusedError
from crmferry.hubspot import records
from crmferry.hubspot.client import Client
from crmferry.hubspot.records import PAGE
from crmferry.hubspot.types import ObjectType
from crmferry.reading.by_id import Answer, read_by_id
from crmferry.reading.scan import Doubts, Emit, Scan
from crmferry.syncing.copy.departures import Departure
from crmferry.syncing.copy.records import Records, Reread
from crmferry.syncing.run import Run
from crmferry.syncing.steps.removals import spare_removed
from crmferry.syncing.writer import COMMIT_SECONDS

_ROUND = 200 * PAGE

T = TypeVar("T")


async def reread_due(run: Run, table: Records) -> None:
    """Work off the queue. A record that HubSpot gives no answer for stays in it, for the next run."""
    unanswered = table.unanswered

    async def reread(ids: Sequence[int]) -> None:
        answer = await read_by_id(run.client, table.type, ids, table.shape.names, table.shape.history)
        page = table.shape.page(answer.records)
        answer.records.clear()
        await spare_removed(run, table, page)
        unanswered.update(answer.unanswered)
        absent = answer.not_found.union(answer.merged).difference(page.merged)
        held = list(await run.writer.ask(table.holding, absent)) if absent else []
        left = await find_departures(run.client, table.type, held, answer)
        await run.writer.put(table.reread, Reread([id_ for id_ in ids if id_ not in unanswered], page, left))
        run.progress.advance(table.name, len(page.ids))

    while True:
        await run.writer.commit()
        queued = await run.writer.ask(run.store.due, table.name, _ROUND + len(unanswered))
        due = [id_ for id_, _ in queued if id_ not in unanswered]
        if not due:
            return
        await tasks.for_each(tasks.chunks(due, table.shape.page_size), reread, run.client.connections)


async def rereading(run: Run, table: Records, finder: Coroutine[Any, Any, T]) -> T:
    """Run a step that queues records, and reread them while it goes on."""
    async with tasks.group() as group:
        finding = group.create_task(finder)
        while (await asyncio.wait([finding], timeout=COMMIT_SECONDS))[1]:
            await reread_due(run, table)
    await reread_due(run, table)
    return finding.result()


async def scan_and_queue(run: Run, table: Records, scan: Scan, emit: Emit) -> Doubts:
    """Run a scan, and queue the records whose values it could not get."""
    doubts = await scan.run(run.client, emit)
    if doubts.unanswered:
        await run.writer.commit(partial(table.queue, doubts.unanswered))
    return doubts


async def find_departures(
    client: Client, object_type: ObjectType, ids: Collection[int], answer: Answer
) -> dict[int, Departure]:
    """Why these records have left, for those that the answer shows to have."""
    left = {id_: Departure("gone") for id_ in answer.not_found.intersection(ids)}
    if left:
        with contextlib.suppress(RefusedError):  # some types have no view of their recycle bin
            binned = await records.batch_read(client, object_type, list(left), (), archived=True)
            for record in binned.results:
                if record.id in left:
                    left[record.id] = Departure("archived", at=parse(record.archived_at, Type.TIMESTAMP))
            for record in binned.results:
                left.update({id_: Departure("merged", record.id) for id_ in record.merged_ids & left.keys()})
    return left | {id_: Departure("merged", answer.merged[id_]) for id_ in ids if id_ in answer.merged}
