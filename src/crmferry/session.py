"""Opens the connection that a job's options describe."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.errors import UsageError
from crmferry.hubspot.client import Client, connect
from crmferry.hubspot.credentials import Grant, Key
from crmferry.hubspot.limiter import Windows
from crmferry.options.common import ConnectionOptions
from crmferry.profiles.choice import credentials_for
from crmferry.summaries.common import Summary

S = TypeVar("S", bound=Summary)


@dataclass(frozen=True)
class Session:
    """What a job gets from its `Account`."""

    secret: Key | Grant | None
    url: str | None
    windows: dict[object, Windows]
    """Those of each credential. An account that was given none may use several, by way of profiles."""

    def client(self, options: ConnectionOptions) -> AbstractAsyncContextManager[Client]:
        if self.secret and options.profile:
            raise UsageError(
                f"This Account has a credential of its own, so it cannot use the profile {options.profile}."
            )
        credentials = credentials_for(options, self.secret, self.url)
        windows = self.windows.setdefault(
            (credentials.url, credentials.profile or credentials.secret), Windows()
        )
        return connect(credentials, windows, options.connections, options.quota_reserve)

    @contextlib.asynccontextmanager
    async def catalog(self, options: ConnectionOptions) -> AsyncIterator[Catalog]:
        """The account is named meanwhile, which costs the job no time, unless it must be checked first."""
        async with self.client(options) as client, tasks.group() as group:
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
