"""Events on standard output, where a reader may stall or go."""

import contextlib
import mmap
import select
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

from crmferry import stdout
from crmferry.destinations.events.lines import batches
from crmferry.destinations.ledger.outbox import TableChange
from crmferry.destinations.ledger.stream import Postponed
from crmferry.destinations.limits import Limits
from crmferry.errors import ReaderGoneError
from crmferry.files import write_all
from crmferry.summaries.sync import STANDARD_OUTPUT

if sys.platform == "linux":
    import fcntl
    import termios

_POLL_SECONDS = 0.005
_ATOMIC_BYTES = getattr(select, "PIPE_BUF", 512)
_PIPE_BYTES = 2**20  # the most that Linux gives to an ordinary user


class EventPipe:
    name = STANDARD_OUTPUT
    limits = Limits()

    def __init__(self, stream_name: str) -> None:
        self.identity = f"- {stream_name}"
        self._patience = stdout.Patience()
        self._gone: Postponed | ReaderGoneError | None = None

    def check_ledger(self, folder: Path, *, begun: bool, delivered: bool) -> None:
        """A pipe shows nothing of its past."""

    def last_given(self) -> int:
        return 0

    def deliver(self, changes: Sequence[TableChange]) -> None:
        if self._gone:
            raise self._gone
        try:
            for lines in batches(changes):
                self._patience.wait_for(partial(self._write, stdout.unbuffered(), lines))
                if self._patience.is_out:
                    raise Postponed
        except OSError as error:
            stdout.silence()
            gone = (
                "The reader of the events has gone. The next run sends what it was not given. If it left events "
                'unread, add --resend "*" to that run.'
            )
            # Ctrl-C stops the reader too, which is then no news.
            self._gone = Postponed() if self._patience.is_stopping else ReaderGoneError(gone)
            raise self._gone from error

    def _write(self, stream: BinaryIO, lines: list[bytes]) -> None:
        """A kill can cut only a write that waits for room. So the waiting is done first, where it can be."""
        capacity = _enlarge(stream)
        for piece in _pieces(lines, capacity // 4 if capacity else _ATOMIC_BYTES):
            while capacity and not self._patience.is_out and _would_block(stream, capacity, len(piece)):
                time.sleep(_POLL_SECONDS)
            if self._patience.is_out:
                return
            write_all(stream, piece)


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
