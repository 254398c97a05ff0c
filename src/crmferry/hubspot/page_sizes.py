"""Makes pages smaller where HubSpot fails on large ones, as it does on long emails."""

import contextlib
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from crmferry.errors import NoAnswerError

T = TypeVar("T")
log = logging.getLogger(__name__)

Ask = Callable[[int, int | None], Awaitable[T]]
"""Reads a page of this size, in at most this many tries. None stands for the usual number."""

_TRIES_AT_FULL_SIZE = 3
_DIVISORS = (2, 5, 20)
_PAGES_BEFORE_GROWING = 50


@dataclass
class _Cap:
    size: int
    pages: int = 0


class PageSizes:
    """What a run has learned of each endpoint."""

    def __init__(self) -> None:
        self._caps: dict[str, _Cap] = {}

    async def read(self, path: str, size: int, ask: Ask[T]) -> T:
        """One page of up to `size`."""
        if (cap := self._caps.get(path)) and cap.size < size:
            cap.pages += 1
            # The large records may be behind us.
            if cap.pages % _PAGES_BEFORE_GROWING == 0:
                with contextlib.suppress(NoAnswerError):
                    page = await ask(min(size, 2 * cap.size), 1)
                    cap.size *= 2
                    return page
            size = min(size, cap.size)
        *larger, least = dict.fromkeys([size, *(max(1, size // divisor) for divisor in _DIVISORS), 1])
        failed = None
        for smaller in larger:
            try:
                page = await ask(smaller, 1 if failed else _TRIES_AT_FULL_SIZE)
                break
            except NoAnswerError:
                failed = smaller
        else:
            smaller, page = least, await ask(least, None)
        if failed:
            # An outage that has just ended looks the same, so the size that failed gets one more try.
            with contextlib.suppress(NoAnswerError):
                return await ask(failed, 1)
            log.debug("%s fails on pages of %d, so they now have %d", path, failed, smaller)
            self._caps[path] = _Cap(smaller)
        return page
