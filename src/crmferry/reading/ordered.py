"""A scan's pages in id order, in bounded memory."""

import asyncio
from collections.abc import Awaitable, Callable

from crmferry import tasks
from crmferry.hubspot.client import Client
from crmferry.reading.batches import Page
from crmferry.reading.scan import Scan

_HELD_BYTES = 96 * 2**20
_BATCH_BYTES = 6 * 2**20
_BATCH_RECORDS = 2000


async def read_in_order(scan: Scan, client: Client, consume: Callable[[list[Page]], Awaitable[None]]) -> None:
    """Hand over runs of consecutive pages. Readers that get too far ahead wait for the rest."""
    if scan.serial:
        await scan.run(client, lambda page: consume([page]))
        return
    [whole] = scan.spans
    early: dict[int, Page] = {}
    ready: list[Page] = []
    wanted, held = whole.lo, 0
    changed = asyncio.Condition()

    async def emit(page: Page) -> None:
        nonlocal wanted, held
        span = page.span
        assert span is not None
        async with changed:
            # The page that all others wait for must always get in.
            await changed.wait_for(lambda: held < _HELD_BYTES or (span.lo == wanted and not ready))
            if span.lo < span.hi:
                early[span.lo] = page
                held += page.nbytes
            while (following := early.pop(wanted, None)) and following.span:
                ready.append(following)
                wanted = following.span.hi
            changed.notify_all()

    def batch_length() -> int:
        size = records = 0
        for length, page in enumerate(ready, 1):
            size, records = size + page.nbytes, records + len(page.ids)
            if size >= _BATCH_BYTES or records >= _BATCH_RECORDS:
                return length
        return len(ready) if wanted == whole.hi or held >= _HELD_BYTES else 0

    async with tasks.group() as group:
        group.create_task(scan.run(client, emit))
        while ready or wanted < whole.hi:
            async with changed:
                length = await changed.wait_for(batch_length)
                batch, ready[:] = ready[:length], ready[length:]
                held -= sum(page.nbytes for page in batch)
                changed.notify_all()
            await consume(batch)
