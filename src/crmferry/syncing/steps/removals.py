"""Keeps the values of a property that was removed after the definitions were read, as between two polls.

HubSpot leaves a name that it does not know out of its answer, so the record would seem to have lost that value.
"""

from datetime import timedelta
from functools import partial

from crmferry.catalog.values import EPOCH
from crmferry.hubspot import metadata
from crmferry.hubspot.values import by_name
from crmferry.reading.batches import Page
from crmferry.syncing.copy.fed import Fed
from crmferry.syncing.copy.records import Records
from crmferry.syncing.run import Run

# HubSpot may leave out unset values too, and then every page would cost a second call.
_BELIEVED_FOR = timedelta(seconds=10)


async def spare_removed(run: Run, table: Records, page: Page) -> None:
    """Call this before a page is written over held records. It costs a call only if the page lacks a name."""
    if page.sample is None or isinstance(table, Fed):
        return
    given = by_name(page.sample)
    async with table.asking:
        now = run.client.now()
        absent = [
            source
            for source in (column.source for column in table.columns)
            if source and source.name not in given
            if now - table.still_defined.get(source.name, EPOCH) > _BELIEVED_FOR
        ]
        removed = {each.name for each in absent}
        table.still_defined |= dict.fromkeys(removed, now)
        for sensitivity in {each.data_sensitivity if each.sensitive else None for each in absent}:
            removed -= {each.name for each in await metadata.properties(run.client, table.type, sensitivity)}
        if removed:
            run.catalog.forget_properties(table.type)
            await run.writer.commit(partial(table.stop_filling, removed))
