"""The one seam to time, chance, the network and the screen, and the bridge from blocking code."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import httpx2

T = TypeVar("T")


class Progress:
    """Hears how far each task has come. This one tells nobody."""

    def expect(self, task: str, total: int) -> None:
        """The task has about `total` records to go through."""

    def advance(self, task: str, records: int) -> None:
        """The task has gone through this many more."""

    def finish(self, task: str) -> None:
        """The task is over."""

    def poll_done(self, summary: object) -> None:
        """One poll of a sync that goes on has ended."""


@dataclass(frozen=True)
class Runtime:
    """What a run takes from the world. Waiting and intervals come from the event loop."""

    clock: Callable[[], float] = time.time
    random: Random = field(default_factory=Random)
    new_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop
    transport: "Callable[[], httpx2.AsyncBaseTransport | None]" = lambda: None
    progress: Progress = field(default_factory=Progress)


_REAL = Runtime()
_current = ContextVar("crmferry_runtime", default=_REAL)


def current() -> Runtime:
    return _current.get()


@contextlib.contextmanager
def using(**parts: Any) -> Iterator[None]:
    """Replace parts of the runtime for the runs started inside the block."""
    token = _current.set(replace(current(), **parts))
    try:
        yield
    finally:
        _current.reset(token)


def run_blocking(job: Coroutine[Any, Any, T]) -> T:
    """Run a job on a loop and thread of its own, so that it also works inside a notebook's loop.

    An interrupt cancels the job, and is raised again once the job has saved its progress.
    """
    started: Future[asyncio.Task[Any]] = Future()

    async def announced() -> T:
        task = asyncio.current_task()
        assert task is not None
        started.set_result(task)
        return await job

    def run() -> T:
        with asyncio.Runner(loop_factory=current().new_loop) as runner:
            return runner.run(announced())

    with ThreadPoolExecutor(1, "crmferry") as thread:
        outcome = thread.submit(copy_context().run, run)
        try:
            # Windows delivers no Ctrl-C to a wait that has no time limit.
            while not wait([outcome], timeout=0.2).done:
                pass
        except BaseException:
            task = started.result()
            with contextlib.suppress(RuntimeError):  # the job ended first, and its loop is closed
                task.get_loop().call_soon_threadsafe(task.cancel)
            raise
    return outcome.result()
