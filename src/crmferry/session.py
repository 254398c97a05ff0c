"""Opens the connection that a job's options describe."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from datetime import timedelta
from typing import TypeVar

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.hubspot.client import Client, connect
from crmferry.options.common import ConnectionOptions
from crmferry.profiles.choice import credentials_for
from crmferry.profiles.choice import profile_name as profile_name
from crmferry.summaries.common import Summary

S = TypeVar("S", bound=Summary)


def open_client(options: ConnectionOptions) -> AbstractAsyncContextManager[Client]:
    return connect(credentials_for(options), options.connections, options.quota_reserve)


@contextlib.asynccontextmanager
async def open_account(options: ConnectionOptions) -> AsyncIterator[Catalog]:
    """The account is named meanwhile, which costs the job no time, unless it must be checked first."""
    async with open_client(options) as client, tasks.group() as group:
        catalog = Catalog(client, options.account)
        naming = group.create_task(catalog.account())
        if options.account is not None or client.credentials.account_id is not None:
            await naming
        yield catalog


def metered(summary: S, client: Client) -> S:
    """The summary, with what the client's calls have cost."""
    summary.api_calls = client.calls
    summary.rate_limited = client.rate_limited
    summary.quota_left = client.quota.left
    summary.seconds = round(asyncio.get_running_loop().time() - client.opened, 3)
    summary.started = client.now() - timedelta(seconds=summary.seconds)
    return summary
