"""HubSpot's paged answers."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any, Generic, TypeVar

import msgspec

from crmferry.errors import UnavailableError
from crmferry.hubspot.client import Call, Client

T = TypeVar("T")


class _Next(msgspec.Struct):
    after: str | int


class Paging(msgspec.Struct):
    next: _Next | None = None


class Paged(msgspec.Struct, kw_only=True):
    paging: Paging | None = None

    @property
    def after(self) -> str | None:
        """The cursor of the next page. The `link` beside it is never followed."""
        return str(self.paging.next.after) if self.paging and self.paging.next else None


class Results(Paged, Generic[T]):
    results: list[T]
    total: int | None = None


def stuck(what: str) -> UnavailableError:
    return UnavailableError(
        f"HubSpot's paging of {what} does not move forward, so the read was stopped. Run it again later."
    )


async def pages(client: Client, call: Call) -> AsyncIterator[Results[dict[str, Any]]]:
    """Follow a GET's cursors to the end."""
    seen: set[str] = set()
    while True:
        page = await client.send(call, Results[dict[str, Any]])
        yield page
        if page.after is None:
            return
        if page.after in seen:
            raise stuck(call.path)
        seen.add(page.after)
        call = replace(call, query={**(call.query or {}), "after": page.after})


async def everything(client: Client, call: Call) -> list[dict[str, Any]]:
    return [item async for page in pages(client, call) for item in page.results]
