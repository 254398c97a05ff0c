"""Keeps this machine's other pushes to a table waiting, so that two cannot both create one record."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator
from datetime import timedelta

from filelock import FileLock, Timeout

from crmferry import home
from crmferry.errors import UsageError
from crmferry.pushing import journal_file

log = logging.getLogger(__name__)

_LONGEST_WAIT = timedelta(minutes=15)


@contextlib.asynccontextmanager
async def exclusively(account_id: int, table: str) -> AsyncIterator[None]:
    name = "".join(letter if letter.isalnum() else "_" for letter in table)
    path = home.private_file(journal_file.folder() / f"{account_id}.{name}.lock")
    lock = FileLock(path, mode=0o600, thread_local=False)
    for waited in range(int(_LONGEST_WAIT.total_seconds())):
        with contextlib.suppress(Timeout):
            lock.acquire(blocking=False)
            break
        if not waited:
            log.info("Waiting for another push to %s to end", table)
        await asyncio.sleep(1)
    else:
        raise UsageError(
            f"Another push to {table} is still running, or waits for an answer. Let it end first."
        )
    try:
        yield
    finally:
        lock.release()
