"""The one seam to time, chance, the network and the screen, and the bridge from blocking code."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from random import Random
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from crmferry.secrecy import redacted, without_secrets

if TYPE_CHECKING:
    import httpx2

T = TypeVar("T")
_new_record = logging.getLogRecordFactory()


def _redacted_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
    record = _new_record(*args, **kwargs)
    # The HTTP library logs an answer's headers, in which a server may quote the request.
    if str(record.name).partition(".")[0] in ("crmferry", "httpx2", "httpcore2"):
        message = record.getMessage()
        if (safe := redacted(message)) != message:
            record.msg, record.args = safe, ()
    return record


# A filter would see one logger's records, and not those of the loggers below it.
logging.setLogRecordFactory(_redacted_record)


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

    def can_ask(self) -> bool:
        """Whether there is a person to show a plan to."""
        return False

    async def approves(self, plan: object) -> bool | None:
        """Whether a person who is shown this plan agrees to it. None if there is nobody to ask."""
        return None


@dataclass(frozen=True)
class Runtime:
    """What a run takes from the world. Waiting and intervals come from the event loop."""

    clock: Callable[[], float] = time.time
    random: Random = field(default_factory=Random)
    new_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop
    transport: "Callable[[], httpx2.AsyncBaseTransport | None]" = lambda: None
    progress: Progress = field(default_factory=Progress)
    stopping: threading.Event = field(default_factory=threading.Event)
    """Set once the job is told to stop, for the threads that its cancellation cannot reach."""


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


class Job(Generic[T]):
    """A coroutine on a loop and thread of its own, so that it also works inside a notebook's loop."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._task: Future[asyncio.Task[Any]] = Future()
        self.outcome: Future[T] = Future()
        self._stopping = threading.Event()
        with using(stopping=self._stopping):
            threading.Thread(target=copy_context().run, args=(self._run, coroutine), daemon=True).start()

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> None:
        try:
            with asyncio.Runner(loop_factory=current().new_loop) as runner:
                task = runner.get_loop().create_task(coroutine)
                self._task.set_result(task)
                result = runner.get_loop().run_until_complete(task)
            self.outcome.set_result(result)
        except BaseException as error:
            self.outcome.set_exception(without_secrets(error))

    def call(self, function: Callable[[], object]) -> None:
        """Call a function on the job's loop, unless the job is over."""
        with contextlib.suppress(RuntimeError):
            self._task.result().get_loop().call_soon_threadsafe(function)

    def stop(self) -> None:
        self._stopping.set()
        self.call(self._task.result().cancel)

    def wait(self, *also: Future[Any]) -> None:
        """Wait for the job or another future. An interrupt stops the job, and is raised once that has ended."""
        try:
            # Windows delivers no Ctrl-C to a wait that has no time limit.
            while not wait([self.outcome, *also], timeout=0.2, return_when=FIRST_COMPLETED).done:
                pass
        except BaseException:
            self.stop()
            wait([self.outcome])
            raise


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    job = Job(coroutine)
    job.wait()
    return job.outcome.result()
