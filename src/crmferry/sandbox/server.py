"""The sandbox as an HTTP/1.1 server on loopback, in a thread of its own."""

import asyncio
import socket
import struct
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import h11

from .wire import Delivery, Request

# Far above any URL limit, so that a long URL gets its 414 and not a protocol error.
_MAX_HEAD = 1 << 22
_CHUNK = 1 << 16


@contextmanager
def serve(answer: Callable[[Request], Delivery], port: int) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", port), backlog=512) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        loop = asyncio.new_event_loop()
        stop = asyncio.Event()

        def run() -> None:
            # The runner cancels the open connections when it closes.
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(_listen(listener, answer, stop))

        thread = threading.Thread(target=run, name="crmferry-sandbox", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()


async def _listen(
    listener: socket.socket, answer: Callable[[Request], Delivery], stop: asyncio.Event
) -> None:
    async def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            with suppress(ConnectionError, h11.RemoteProtocolError, asyncio.CancelledError):
                await _Connection(reader, writer).run(answer)
        finally:
            writer.close()

    server = await asyncio.start_server(connected, sock=listener)
    await stop.wait()
    server.close()


class _Connection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=_MAX_HEAD)

    async def run(self, answer: Callable[[Request], Delivery]) -> None:
        while request := await self._receive():
            delivery = answer(request)
            await asyncio.sleep(delivery.delay)
            await self._deliver(delivery, with_body=request.method != "HEAD")
            if delivery.mishap or self._http.our_state is not h11.DONE:
                return
            self._http.start_next_cycle()

    async def _receive(self) -> Request | None:
        head = None
        content = bytearray()
        while True:
            event = self._http.next_event()
            if event is h11.NEED_DATA:
                if self._http.they_are_waiting_for_100_continue:
                    self._send(h11.InformationalResponse(status_code=100, headers=[]))
                self._http.receive_data(await self._reader.read(_CHUNK))
            elif isinstance(event, h11.Request):
                head = event
            elif isinstance(event, h11.Data):
                content += event.data
            elif isinstance(event, h11.EndOfMessage) and head:
                headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
                return Request.parse(head.method.decode(), head.target.decode(), headers, bytes(content))
            else:
                return None

    async def _deliver(self, delivery: Delivery, with_body: bool) -> None:
        if delivery.mishap == "hang":
            await self._reader.read()
            return
        if delivery.mishap == "reset":
            # Closing with no time to linger sends RST where FIN would be.
            no_linger = struct.pack("ii", 1, 0)
            self._writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, no_linger)
            self._writer.transport.abort()
            return
        content = delivery.content if with_body else b""
        self._send(h11.Response(status_code=delivery.status, headers=delivery.headers))
        if delivery.mishap == "cut_off":
            self._send(h11.Data(content[: len(content) // 2]))
        else:
            self._send(h11.Data(content))
            self._send(h11.EndOfMessage())
        await self._writer.drain()

    def _send(self, event: h11.Event) -> None:
        self._writer.write(self._http.send(event) or b"")
