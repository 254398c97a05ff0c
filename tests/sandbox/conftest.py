"""Two ways into a sandbox: HubSpot's own client over loopback, and plain calls in process."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httpx2
import pytest
from hubspot_sdk import DefaultHttpxClient, HubSpot

from crmferry.sandbox import Sandbox


@dataclass
class Clock:
    now: float = 1_798_900_000.0  # 2027-01-02, 09:26 in the account's time zone

    def __call__(self) -> float:
        return self.now


@dataclass
class Api:
    sandbox: Sandbox

    def call(self, method: str, path: str, token: str | None = None, **options: Any) -> httpx2.Response:
        async def send() -> httpx2.Response:
            headers = {"Authorization": f"Bearer {token or self.sandbox.token}"}
            async with httpx2.AsyncClient(transport=self.sandbox.transport(), headers=headers) as client:
                return await client.request(method, f"http://localhost{path}", **options)

        return asyncio.run(send())

    def get(self, path: str, **query: Any) -> httpx2.Response:
        return self.call("GET", path, params=query)

    def post(self, path: str, **body: Any) -> httpx2.Response:
        return self.call("POST", path, json=body)

    def batch(self, object_type: str, action: str, *inputs: Any, **body: Any) -> httpx2.Response:
        return self.post(f"/crm/objects/2026-09/{object_type}/batch/{action}", inputs=inputs, **body)

    def search(self, object_type: str, *filters: dict[str, Any], **body: Any) -> httpx2.Response:
        path = f"/crm/objects/2026-09/{object_type}/search"
        return self.post(path, **{"filterGroups": [{"filters": filters}], "limit": 200, **body})


@pytest.fixture
def clock() -> Clock:
    return Clock()


@pytest.fixture
def sb(clock: Clock) -> Sandbox:
    return Sandbox(tier="unlimited", clock=clock)


@pytest.fixture
def api(sb: Sandbox) -> Api:
    return Api(sb)


@pytest.fixture
def api_of() -> type[Api]:
    return Api


@pytest.fixture
def sdk(sb: Sandbox) -> Iterator[HubSpot]:
    http = DefaultHttpxClient(trust_env=False, verify=False)  # Plain HTTP: no need to load certificates.
    with (
        sb.serve() as url,
        HubSpot(access_token=sb.token, base_url=url, max_retries=0, http_client=http) as hub,
    ):
        yield hub
