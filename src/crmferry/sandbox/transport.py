"""The sandbox as an httpx2 transport: no threads or sockets, so it runs on virtual time too."""

import asyncio
import math
from collections.abc import AsyncIterator, Callable

import httpx2

from .wire import Delivery, Request


class Transport(httpx2.AsyncBaseTransport):
    def __init__(self, answer: Callable[[Request], Delivery]) -> None:
        self._answer = answer

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        content = await request.aread()
        target = request.url.raw_path.decode("ascii")
        delivery = self._answer(Request.parse(request.method, target, dict(request.headers), content))

        delay = math.inf if delivery.mishap == "hang" else delivery.delay
        timeout = request.extensions.get("timeout", {}).get("read")
        if timeout is not None and delay > timeout:
            await asyncio.sleep(timeout)
            raise httpx2.ReadTimeout("", request=request)
        await (asyncio.Event().wait() if delay == math.inf else asyncio.sleep(delay))
        if delivery.mishap == "reset":
            raise httpx2.ReadError("[Errno 104] Connection reset by peer", request=request)
        return httpx2.Response(delivery.status, headers=delivery.headers, stream=_Body(delivery))


class _Body(httpx2.AsyncByteStream):
    def __init__(self, delivery: Delivery) -> None:
        self._delivery = delivery

    async def __aiter__(self) -> AsyncIterator[bytes]:
        content = self._delivery.content
        if self._delivery.mishap == "cut_off":
            yield content[: len(content) // 2]
            raise httpx2.RemoteProtocolError("peer closed connection without sending complete message body")
        yield content
