"""HubSpot's paged answers."""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Annotated, Any, Generic, TypeVar

import msgspec

from crmferry.errors import UnavailableError
from crmferry.hubspot.client import ApiCall, Client
from crmferry.hubspot.decoding import conforming

T = TypeVar("T")
Item = dict[str, Any]
Id = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Name = Annotated[str, msgspec.Meta(min_length=1)]


class _Next(msgspec.Struct):
    after: str | int | None = None
    link: str | None = None

    def __post_init__(self) -> None:
        if self.link and self.after in (None, ""):
            raise ValueError("there is a next page, but no cursor for it")


class Paging(msgspec.Struct):
    next: _Next | None = None


class Envelope(msgspec.Struct, kw_only=True):
    status: str | None = None

    def __post_init__(self) -> None:
        if (self.status or "").lower() == "error":
            raise ValueError("its status is error")


class Paged(Envelope, kw_only=True):
    paging: Paging | None = None

    @property
    def after(self) -> str | None:
        """The cursor of the next page. The `link` beside it is never followed."""
        after = self.paging and self.paging.next and self.paging.next.after
        return None if after in (None, "") else str(after)


class Results(Paged, Generic[T]):
    results: list[T]
    total: int | None = None


class Identified(msgspec.Struct):
    id: Name


def senseless(path: str, what: object) -> UnavailableError:
    return UnavailableError(f"HubSpot's answer to {path} cannot be right: {what}. Run it again later.")


def checked(items: list[Item], shape: type[msgspec.Struct], path: str) -> list[Item]:
    """The items as they came, but with the fields of `shape` in its types."""
    try:
        return conforming(items, shape)
    except ValueError as error:
        raise senseless(path, error) from None


def stuck(what: str) -> UnavailableError:
    return UnavailableError(
        f"HubSpot's paging of {what} does not move forward, so the read was stopped. Run it again later."
    )


async def pages(
    client: Client, call: ApiCall, shape: type[msgspec.Struct] = Identified
) -> AsyncIterator[Results[Item]]:
    """Follow a GET's cursors to the end."""
    query, seen = dict(call.query or {}), set()

    async def ask(size: int, tries: int | None) -> Results[Item]:
        sized = query | {"limit": size} if "limit" in query else query
        return await client.send(replace(call, query=sized), Results[Item], tries)

    while True:
        page = await client.page_sizes.read(call.path, int(query.get("limit") or 1), ask)
        page.results = checked(page.results, shape, call.path)
        yield page
        if page.after is None:
            return
        if page.after in seen:
            raise stuck(call.path)
        seen.add(page.after)
        query["after"] = page.after


async def everything(client: Client, call: ApiCall, shape: type[msgspec.Struct] = Identified) -> list[Item]:
    return [item async for page in pages(client, call, shape) for item in page.results]
