"""Standard output and other pipes, whose reader may stall or go."""

import contextlib
import errno
import io
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

from crmferry import files, runtime, tasks
from crmferry.errors import DestinationError

_PATIENCE_SECONDS = 3.0
_TICK_SECONDS = 0.1
_PIPED_BYTES = 2**16


class Patience:
    """A job waits for its reader as long as it takes, but once told to stop, only a few seconds in all."""

    def __init__(self) -> None:
        self._stopping = runtime.current().stopping
        self._left = _PATIENCE_SECONDS

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    @property
    def is_out(self) -> bool:
        return self._left <= 0

    def wait_for(self, write: Callable[[], None]) -> None:
        """Nothing can interrupt a blocked write, but a daemon thread can be left behind. A pool's cannot."""
        if self.is_out:
            return None
        outcome = tasks.DAEMONS.submit(write)
        while not self.is_out:
            if wait([outcome], _TICK_SECONDS).done:
                return outcome.result()
            self._left -= _TICK_SECONDS if self.is_stopping else 0


class _Piped(io.RawIOBase):
    def __init__(self, stream: BinaryIO, path: Path | None) -> None:
        self._stream, self._path, self._patience = stream, path, Patience()

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        try:
            self._patience.wait_for(partial(files.write_all, self._stream, bytes(data)))
        except OSError as error:
            if self._path is None and _is_broken_pipe(error):
                raise BrokenPipeError from error
            raise DestinationError(
                f"Cannot write to {self._path or 'standard output'}: {error.strerror}. Mend that and run it again."
            ) from error
        return len(data)


def piped() -> BinaryIO:
    """Standard output, for data. Once its reader has gone, a write raises BrokenPipeError."""
    return io.BufferedWriter(_Piped(unbuffered(), None), _PIPED_BYTES)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """An output that the user named. A file is replaced whole, and a device or a pipe is written to."""
    if not files.is_stream(path):
        with files.replacing(path) as draft:
            yield draft
        return
    opened: list[BinaryIO] = []
    try:
        Patience().wait_for(lambda: opened.append(files.open_stream(path)))
    except OSError as error:
        raise files.unwritable(path, error) from error
    if not opened:
        raise DestinationError(f"Stopped while {path} had no reader.")
    with opened[0] as raw, io.BufferedWriter(_Piped(raw, path), _PIPED_BYTES) as stream:
        yield stream


def _is_broken_pipe(error: OSError) -> bool:
    return isinstance(error, BrokenPipeError) or error.errno == errno.EINVAL  # as Windows puts it


@contextlib.contextmanager
def printing() -> Iterator[None]:
    """For a block that only prints. If the reader has gone, it raises BrokenPipeError on every system."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        if not _is_broken_pipe(error):
            raise
        silence()
        raise BrokenPipeError from error


def unbuffered() -> BinaryIO:
    """A write that is left behind must not hold the buffer's lock, which Python takes at exit."""
    sys.stdout.flush()
    return getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)


def silence() -> None:
    """Once its reader has gone. Python would otherwise complain as it flushes the pipe at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
