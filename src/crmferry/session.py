"""Opens the connection that a job's options describe."""

from contextlib import AbstractAsyncContextManager

from crmferry.hubspot import credentials
from crmferry.hubspot.client import Client, connect
from crmferry.options.common import ConnectionOptions


def open_client(options: ConnectionOptions) -> AbstractAsyncContextManager[Client]:
    return connect(credentials.from_environment(), options.connections, options.quota_reserve)
