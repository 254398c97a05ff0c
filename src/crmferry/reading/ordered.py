"""A scan's pages in id order, in bounded memory."""

import asyncio
import os
import pickle
from collections.abc import Awaitable, Callable
from tempfile import SpooledTemporaryFile
from typing import IO

from crmferry import tasks
from crmferry.files import spilling
from crmferry.hubspot.client import Client
from crmferry.reading.pages import Page
from crmferry.reading.scan import Doubts, Scan

_HELD_BYTES = 64 * 2**20
_BATCH_BYTES = 6 * 2**20
_BATCH_RECORDS = 2000


class _Early:
    """The pages that wait for their turn, by their first id. Those that memory has no room for wait in a file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._held: dict[int, Page] = {}
        self._offsets: dict[int, int] = {}
        self._bytes = 0

    def __contains__(self, lo: int) -> bool:
        return lo in self._held or lo in self._offsets

    @property
    def full(self) -> bool:
        return self._bytes >= _HELD_BYTES

    def put(self, lo: int, page: Page) -> None:
        if self.full:
            with spilling():
                self._offsets[lo] = self._file.seek(0, os.SEEK_END)
                pickle.dump(page, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
        else:
            self._held[lo] = page
            self._bytes += page.nbytes

    def take(self, lo: int) -> Page:
        if page := self._held.pop(lo, None):
            self._bytes -= page.nbytes
            return page
        self._file.seek(self._offsets.pop(lo))
        stored: Page = pickle.load(self._file)
        if not self._offsets:
            self._file.truncate(0)
        return stored


async def read_in_order(
    scan: Scan, client: Client, consume: Callable[[list[Page]], Awaitable[None]]
) -> Doubts:
    """Hand over runs of consecutive pages."""
    if scan.serial:
        return await scan.run(client, lambda page: consume([page]))
    [whole] = scan.spans
    wanted, changed = whole.lo, asyncio.Condition()

    async def emit(page: Page) -> None:
        assert page.span is not None
        async with changed:
            # Readers wait only for the consumer. If they waited for each other, none might be left to read.
            await changed.wait_for(lambda: not (early.full and wanted in early))
            if page.span.lo < page.span.hi:
                early.put(page.span.lo, page)
                changed.notify_all()

    async def next_page() -> Page:
        nonlocal wanted
        async with changed:
            await changed.wait_for(lambda: wanted in early)
            page = early.take(wanted)
            assert page.span is not None
            wanted = page.span.hi
            changed.notify_all()
        return page

    with SpooledTemporaryFile(max_size=1) as file:  # it is made only when it is needed
        early = _Early(file)
        async with tasks.group() as group:
            scanning = group.create_task(scan.run(client, emit))
            while wanted < whole.hi:
                batch = [await next_page()]
                while wanted < whole.hi and not _is_enough(batch):
                    batch.append(await next_page())
                await consume(batch)
    return scanning.result()


def _is_enough(batch: list[Page]) -> bool:
    size, records = sum(page.nbytes for page in batch), sum(len(page.ids) for page in batch)
    return size >= _BATCH_BYTES or records >= _BATCH_RECORDS
