"""Rereads the records that other steps have queued, and finds out why any of them has left HubSpot."""

import asyncio
import contextlib
from collections.abc import Coroutine, Sequence
from typing import Any

from crmferry import tasks
from crmferry.catalog.schema import Type
from crmferry.catalog.values import parse
from crmferry.errors import RefusedError
from crmferry.hubspot import records
from crmferry.hubspot.client import Client
from crmferry.hubspot.records import PAGE, RecordBatch
from crmferry.hubspot.types import ObjectType
from crmferry.syncing.copy.departures import Departure
from crmferry.syncing.copy.records import Records, Reread
from crmferry.syncing.run import Run
from crmferry.syncing.writer import COMMIT_SECONDS

_ROUND = 200 * PAGE


async def reread_due(run: Run, table: Records) -> None:
    async def reread(ids: Sequence[int]) -> None:
        batch = await records.batch_read(
            run.client, table.type, ids, table.shape.names, history=table.shape.history
        )
        page = table.shape.page(batch.results)
        absent = set(ids).difference(page.ids, page.merged)
        batch.results.clear()
        held = list(await run.writer.ask(table.holding, absent)) if absent else []
        left = await find_departures(run.client, table.type, held, batch)
        await run.writer.put(table.reread, Reread(ids, page, left))
        run.progress.advance(table.name, len(page.ids))

    while True:
        await run.writer.commit()
        due = [id_ for id_, _ in await run.writer.ask(run.store.due, table.name, _ROUND)]
        if not due:
            return
        await tasks.for_each(tasks.chunks(due, table.shape.page_size), reread, run.client.connections)


async def rereading(run: Run, table: Records, finder: Coroutine[Any, Any, None]) -> None:
    """Run a step that queues records, and reread them while it goes on."""
    async with tasks.group() as group:
        finding = group.create_task(finder)
        while (await asyncio.wait([finding], timeout=COMMIT_SECONDS))[1]:
            await reread_due(run, table)
    await reread_due(run, table)


async def find_departures(
    client: Client, object_type: ObjectType, ids: Sequence[int], batch: RecordBatch
) -> dict[int, Departure]:
    """Why a batch read did not return these records. One whose fate HubSpot does not state is left out."""
    not_found = batch.not_found
    left = {id_: Departure("gone") for id_ in ids if str(id_) in not_found}
    if left:
        with contextlib.suppress(RefusedError):  # some types have no view of their recycle bin
            binned = await records.batch_read(client, object_type, list(left), (), archived=True)
            for record in binned.results:
                if record.id in left:
                    left[record.id] = Departure("archived", at=parse(record.archived_at, Type.TIMESTAMP))
            for record in binned.results:
                left.update({id_: Departure("merged", record.id) for id_ in record.merged_ids & left.keys()})
    for id_ in set(ids) - left.keys():
        # Asked for alone, a merged id shows its survivor even if the survivor does not name it.
        alone = await records.batch_read(client, object_type, [id_], ())
        if alone.results and alone.results[0].id != id_:
            left[id_] = Departure("merged", alone.results[0].id)
    return left
