"""Events on standard output, where a reader may stall or go."""

import contextlib
import mmap
import select
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from functools import partial
from pathlib import Path
from typing import BinaryIO

from crmferry.destinations.events.lines import batches, write_all
from crmferry.destinations.ledger.outlet import Change, Postponed
from crmferry.destinations.limits import Limits
from crmferry.errors import ReaderGoneError
from crmferry.files import silence_stdout

if sys.platform == "linux":
    import fcntl
    import termios

_PATIENCE_SECONDS = 3.0
"""How long a run that is stopping waits for its reader, in all."""
_TICK_SECONDS = 0.1
_POLL_SECONDS = 0.005
_ATOMIC_BYTES = getattr(select, "PIPE_BUF", 512)
_PIPE_BYTES = 2**20  # the most that Linux gives to an ordinary user


class Pipe:
    name = "standard output"
    limits = Limits()
    package_bytes = 0

    def __init__(self, stream_name: str, is_stopping: Callable[[], bool]) -> None:
        self.identity = f"- {stream_name}"
        self._is_stopping = is_stopping
        self._patience = _PATIENCE_SECONDS
        self._given_up: Postponed | ReaderGoneError | None = None

    def check_ledger(self, folder: Path, *, begun: bool, delivered: bool) -> None:
        """A pipe shows nothing of its past."""

    def deliver(self, changes: Sequence[Change]) -> None:
        if self._given_up:
            raise self._given_up
        try:
            sys.stdout.flush()
            for lines in batches(changes):
                self._wait_for(_on_own_thread(partial(self._write, lines)))
        except OSError as error:
            silence_stdout()
            gone = "The reader of the events has gone. The next run sends what it was not given."
            # Ctrl-C stops the reader too, which is then no news.
            self._given_up = Postponed() if self._is_stopping() else ReaderGoneError(gone)
            raise self._given_up from error

    def _wait_for(self, writing: Future[None]) -> None:
        while not wait([writing], _TICK_SECONDS).done:
            if self._is_stopping():
                self._patience -= _TICK_SECONDS
            if self._patience <= 0:
                self._given_up = Postponed()
                raise self._given_up
        writing.result()

    def _write(self, lines: list[bytes]) -> None:
        """A kill can cut only a write that waits for room. So the waiting is done first, where it can be."""
        stream = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
        capacity = _enlarge(stream)
        for piece in _pieces(lines, capacity // 4 if capacity else _ATOMIC_BYTES):
            while capacity and not self._given_up and _would_block(stream, capacity, len(piece)):
                time.sleep(_POLL_SECONDS)
            if self._given_up:
                return
            write_all(stream, piece)


def _on_own_thread(write: Callable[[], None]) -> Future[None]:
    """Nothing can interrupt a blocked write, but a daemon thread can be left behind. A pool's cannot."""
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            write()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="crmferry-pipe", daemon=True).start()
    return outcome


def _pieces(lines: list[bytes], most: int) -> Iterator[bytes]:
    """Whole lines, in so many bytes at most. A longer line goes alone."""
    piece = bytearray()
    for line in lines:
        if piece and len(piece) + len(line) > most:
            yield bytes(piece)
            piece.clear()
        piece += line
    yield bytes(piece)


def _enlarge(stream: BinaryIO) -> int | None:
    """The capacity of the pipe, if it is one and the system can say."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            fcntl.fcntl(stream, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        with contextlib.suppress(OSError):
            return fcntl.fcntl(stream, fcntl.F_GETPIPE_SZ)
    return None


def _would_block(stream: BinaryIO, capacity: int, size: int) -> bool:
    unread = int.from_bytes(fcntl.ioctl(stream, termios.FIONREAD, bytes(4)), sys.byteorder)
    taken = 2 * unread + 3 * mmap.PAGESIZE  # a pipe is filled by the page, and pages may be half empty
    reader_gone = select.poll()
    reader_gone.register(stream, select.POLLERR)
    return unread > 0 and taken + size > capacity and not reader_gone.poll(0)
