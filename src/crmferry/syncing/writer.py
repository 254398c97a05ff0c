"""Gathers what the readers find, and commits it together with the state, off the event loop."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from typing import Any, ParamSpec, Protocol, TypeVar

from crmferry import tasks
from crmferry.destinations import Address, open_destination
from crmferry.destinations.base import Destination
from crmferry.errors import UsageError
from crmferry.syncing import state as states
from crmferry.syncing.state import State

COMMIT_SECONDS = 2.0
_COMMIT_BYTES = 24 * 2**20


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", bound=Sized)


class Writer:
    """Commits rows together with the checkpoints that cover them, so that a crash cannot part the two.

    A commit takes the waiting items and the state at one instant. So a checkpoint may be moved past an item once
    `put` has returned, and never before.
    """

    def __init__(self, thread: ThreadPoolExecutor, destination: Destination, state: State) -> None:
        self._thread = thread
        self.destination = destination
        self.state = state
        self.saving = False
        """Off until the run has passed its guards, so that a refused run writes nothing."""
        self._waiting: defaultdict[Callable[[list[Any]], None], list[Any]] = defaultdict(list)
        self._bytes = 0
        self._committing = asyncio.Lock()
        self._full = asyncio.Event()
        self._room = asyncio.Event()
        self._failure: BaseException | None = None

    async def ask(self, read: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call something that uses the destination. It sees what has been committed."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, partial(read, *args, **kwargs))

    async def put(self, apply: Callable[[list[S]], None], item: S) -> None:
        """Queue an item, to be applied with the others for the same function. Waits while the queue is full."""
        while self._bytes >= _COMMIT_BYTES:
            self._room.clear()
            self._full.set()
            await self._room.wait()
        self._waiting[apply].append(item)
        self._bytes += item.nbytes

    async def commit(self, *also: Callable[[], object]) -> None:
        """Commit everything queued so far, then these further changes, and the state, in one transaction."""
        async with self._committing:
            work: list[Callable[[], object]] = [
                *(partial(apply, items) for apply, items in self._waiting.items()),
                *also,
            ]
            self._waiting, self._bytes = defaultdict(list), 0
            self._room.set()
            if self.saving and ((changes := self.state.take_changes()) or work):
                # A later commit's state would vouch for these items even if they were dropped.
                await tasks.uninterrupted(self.ask(self._transact, work, changes))

    def _transact(self, work: list[Callable[[], object]], changes: dict[str, str | None]) -> None:
        if self._failure:
            raise self._failure
        try:
            with self.destination.transaction():
                while work:
                    work.pop(0)()
                states.save(self.destination, changes)
        except BaseException as error:
            self._failure = error
            raise

    async def _commit_regularly(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._full.wait(), COMMIT_SECONDS)
            self._full.clear()
            await self.commit()


@contextlib.asynccontextmanager
async def open_writer(
    address: Address, *, create: bool, read_only: bool = False, audit: bool = False
) -> AsyncIterator[Writer]:
    """Open a copy. What has been read is committed on the way out, also after an error or an interrupt."""
    loop = asyncio.get_running_loop()
    opened = contextlib.ExitStack()

    def open_() -> tuple[Destination, State]:
        destination = open_destination(address, create=create, read_only=read_only, audit=audit)
        if destination is not None:
            opened.callback(destination.close)
        state = State.load(destination)
        if destination is None or not (create or state.tables):
            raise UsageError(
                f"There is no copy in {destination.name if destination else address}. Check the destination and any "
                "--schema, or make one with `crmferry sync`."
            )
        return destination, state

    with ThreadPoolExecutor(1, "crmferry-writer") as thread:
        try:
            writer = Writer(thread, *await loop.run_in_executor(thread, copy_context().run, open_))
            try:
                async with tasks.group() as group:
                    committer = group.create_task(writer._commit_regularly())
                    yield writer
                    committer.cancel()
            finally:
                await writer.commit()
                if writer.saving:
                    await writer.ask(writer.destination.finish)
        finally:
            await loop.run_in_executor(thread, opened.close)
