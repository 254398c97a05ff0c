"""Fills the columns that are newer than a table's rows, without reloading the table."""

import contextlib
from functools import partial

from crmferry import tasks
from crmferry.catalog.schema import ID, UPDATED_AT
from crmferry.destinations.base import Among, Where, Within
from crmferry.errors import RefusedError
from crmferry.hubspot.records import Filter, Query
from crmferry.reading.batches import Page, Shape
from crmferry.reading.scan import Scan
from crmferry.syncing.copy.records import Records
from crmferry.syncing.run import Run
from crmferry.syncing.steps.changes import overlap_start
from crmferry.syncing.steps.reread import reread_due

_GROUPS_A_SEARCH = 5
_MOST_SEARCHED = 25
_QUEUED_AT_ONCE = 200_000


async def fill(run: Run, table: Records) -> None:
    """Reread the records that have a value in a new column: those that search finds, or else all."""
    new = [column.source for column in table.columns if column.property_name in table.state.unfilled]

    def queue_held(*where: Where) -> None:
        for ids in tasks.chunks(table.ids(*where), _QUEUED_AT_ONCE):
            table.queue(ids)

    def queue_found(pages: list[Page]) -> None:
        queue_held(Among(ID, [id_ for page in pages for id_ in page.ids]))

    doubtful: list[Where] = []
    searchable = not table.state.rereads_all and all(each and each.searchable for each in new)
    if table.state.watermark and len(new) <= _MOST_SEARCHED and searchable:
        with contextlib.suppress(RefusedError):
            unnamed = 0
            for names in tasks.chunks(table.state.unfilled, _GROUPS_A_SEARCH):
                query = Query(tuple((Filter(name, "HAS_PROPERTY"),) for name in names))
                scan = Scan(table.type, Shape(), query=query, may_lag=True)
                unnamed += (await scan.run(run.client, partial(run.writer.put, queue_found))).unnamed
            # Search may not show yet a value that was set lately.
            doubtful = [] if unnamed else [Within(UPDATED_AT, [(overlap_start(table), None)])]
    await run.writer.commit(partial(queue_held, *doubtful))
    table.state.unfilled = []
    await reread_due(run, table)
