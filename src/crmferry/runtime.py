"""What a job takes from the world, such as time, chance and the network, and the thread that it runs on."""

import asyncio
import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable, Coroutine, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, replace
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from platformdirs import user_data_path

from crmferry.errors import JobCancelledError
from crmferry.secrecy import redacted, without_secrets
from crmferry.summaries.progress import Tracker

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


@dataclass(frozen=True)
class Runtime:
    """What a run takes from the world. Waiting and intervals come from the event loop."""

    clock: Callable[[], float] = time.time
    random: Random = field(default_factory=Random)
    new_loop: Callable[[], asyncio.AbstractEventLoop] = asyncio.new_event_loop
    transport: "Callable[[], httpx2.AsyncBaseTransport | None]" = lambda: None
    progress: Tracker = field(default_factory=Tracker)
    home: Path | None = None
    stopping: threading.Event = field(default_factory=threading.Event)
    """Set once the job is told to stop, for the threads that its cancellation cannot reach."""


_REAL = Runtime()
_current = ContextVar("crmferry_runtime", default=_REAL)


def current() -> Runtime:
    return _current.get()


def home(name: str = "") -> Path:
    """A folder in crmferry's home, where profiles, ledgers and journals live."""
    chosen = current().home or os.environ.get("CRMFERRY_HOME")
    return (Path(chosen).expanduser() if chosen else user_data_path("crmferry", appauthor=False)) / name


@contextlib.contextmanager
def using(**parts: Any) -> Iterator[None]:
    """Replace parts of the runtime for the runs started inside the block."""
    token = _current.set(replace(current(), **parts))
    try:
        yield
    finally:
        _current.reset(token)


class Job(Generic[T]):
    """A running job. Wait for its summary with `result`, or `await` it.

    It has a loop and a thread of its own, so it neither needs nor holds up the caller's loop.
    """

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._task: Future[asyncio.Task[Any]] = Future()
        self._outcome: Future[T] = Future()
        self._outcome.set_running_or_notify_cancel()
        self._stopping = threading.Event()
        with using(stopping=self._stopping):
            threading.Thread(target=copy_context().run, args=(self._run, coroutine), daemon=True).start()

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> None:
        try:
            with asyncio.Runner(loop_factory=current().new_loop) as runner:
                task = runner.get_loop().create_task(coroutine)
                self._task.set_result(task)
                result = runner.get_loop().run_until_complete(task)
            self._outcome.set_result(result)
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and self._stopping.is_set():
                error = JobCancelledError(
                    "Cancelled. A sync or push goes on from here when you run it again."
                )
            self._outcome.set_exception(without_secrets(error))

    def done(self) -> bool:
        return self._outcome.done()

    def cancel(self) -> None:
        """Stop it as Ctrl-C would, from any thread. It first saves what it has done, so `result` waits for that."""
        if not self._stopping.is_set():
            self._stopping.set()
            self.call(self._task.result().cancel)

    def result(self) -> T:
        """Wait for it to end, and give its summary or raise its error."""
        self.wait()
        return self._outcome.result()

    def __await__(self) -> Generator[Any, None, T]:
        return self._awaited().__await__()

    async def _awaited(self) -> T:
        outcome = asyncio.wrap_future(self._outcome)
        try:
            return await asyncio.shield(outcome)
        except asyncio.CancelledError:
            self.cancel()
            await asyncio.gather(outcome, return_exceptions=True)
            raise

    def call(self, function: Callable[[], object]) -> None:
        """Call a function on the job's loop, unless the job is over."""
        with contextlib.suppress(RuntimeError):
            self._task.result().get_loop().call_soon_threadsafe(function)

    def wait(self, *also: Future[Any]) -> None:
        """Wait for the job or another future. An interrupt stops the job, and is raised once that has ended."""
        try:
            # Windows delivers no Ctrl-C to a wait that has no time limit.
            while not wait([self._outcome, *also], timeout=0.2, return_when=FIRST_COMPLETED).done:
                pass
        except BaseException:
            self.cancel()
            wait([self._outcome])
            raise
