"""Standard output, whose reader may stall or go."""

import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import BinaryIO

from crmferry import runtime

_PATIENCE_SECONDS = 3.0
_TICK_SECONDS = 0.1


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
        outcome: Future[None] = Future()

        def run() -> None:
            try:
                write()
                outcome.set_result(None)
            except Exception as error:
                outcome.set_exception(error)

        if not self.is_out:
            threading.Thread(target=run, name="crmferry-stdout", daemon=True).start()
        while not self.is_out:
            if wait([outcome], _TICK_SECONDS).done:
                return outcome.result()
            self._left -= _TICK_SECONDS if self.is_stopping else 0


def unbuffered() -> BinaryIO:
    """A write that is left behind must not hold the buffer's lock, which Python takes at exit."""
    sys.stdout.flush()
    return getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)


def silence() -> None:
    """Once its reader has gone. Python would otherwise complain as it flushes the pipe at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
