"""Reads ranges of ids as fast as the limits allow, on the list and search budgets at once.

List readers work through the gaps from their low ends. Search readers make more gaps for them: a search
sorted by id with an offset finds the id at any rank, and the page that it returns is read into the bargain.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from crmferry import tasks
from crmferry.errors import RefusedError, UnavailableError
from crmferry.hubspot import records
from crmferry.hubspot.client import Client
from crmferry.hubspot.limiter import Budget
from crmferry.hubspot.paging import stuck
from crmferry.hubspot.records import ID, PAGE, SEARCH_DEPTH, Filter, Query, Record, RecordPage
from crmferry.hubspot.types import ObjectType
from crmferry.reading import spans
from crmferry.reading.by_id import no_answer_for
from crmferry.reading.completing import Completer
from crmferry.reading.gaps import Gap, Gaps
from crmferry.reading.pages import Page, Shape
from crmferry.reading.spans import END, EVERYTHING, Span

_SEARCHERS = 8  # enough to keep four searches a second going when each takes two
_BYTES_IN_FLIGHT = 64 * 2**20
_SLOW_PAGE_SECONDS = 0.7
_CHAIN_SPLIT = 10 * PAGE

Emit = Callable[[Page], Awaitable[None]]
_Step = Callable[[], Coroutine[Any, Any, None]]


@dataclass
class Doubts:
    """What a finished scan cannot vouch for."""

    unanswered: Sequence[int] = ()
    """The records that it found, but that a batch read passed over in silence."""
    unnamed: int = 0
    """How many records search counted and did not return, beyond those that were archived lately."""
    short: list[Span] = field(default_factory=list)
    """Where those records are."""
    unconfirmed: Sequence[int] = ()
    """The records that were taken on search's word, although they may just have been erased or merged."""

    def reasons(self, object_type: ObjectType) -> list[str]:
        """Why the scan is not complete, if it is not."""
        reasons = [no_answer_for(object_type, sorted(self.unanswered))] if self.unanswered else []
        return reasons + overcounted(object_type, self.unnamed)


def overcounted(object_type: ObjectType, count: int) -> list[str]:
    """The reason to give if search counts some records that it does not return."""
    path = records.path(object_type, "/search")
    return [f"HubSpot's total at {path} is {count:,} more than the records that it returns."] if count else []


@dataclass(frozen=True)
class Scan:
    """What to read. Pages come in no set order, and their spans cover `spans` exactly once."""

    type: ObjectType
    shape: Shape
    spans: Sequence[Span] = (EVERYTHING,)
    query: Query | None = None
    """Only the records that search finds for this."""
    may_lag: bool = False
    """Whether records may come from search, which can be behind, although a list could give them."""
    confirms: bool = False
    """Whether to ask about each record that search finds even if no value is wanted, since it may have gone."""
    presliced: bool = False
    """The spans are already small, so no search is spent on cutting them. They are begun in the order given."""
    serial: bool = False
    """One call at a time, each only after the last page was emitted, for a reader that may stop early."""
    page_size: int = records.SEARCH_PAGE
    on_total: Callable[[int], None] = lambda total: None
    """Hears how many records there are, if a search happens to say."""

    async def run(self, client: Client, emit: Emit) -> Doubts:
        scanner = _Scanner(self, client, emit)
        await scanner.run()
        return await scanner.doubts()


def within(span: Span, query: Query | None = None) -> Query:
    bounds = [Filter(ID, "GTE", span.lo)] * (span.lo > 0) + [Filter(ID, "LT", span.hi)] * (span.hi < END)
    return (query or Query()).where(*bounds)


class _Scanner:
    def __init__(self, scan: Scan, client: Client, emit: Emit) -> None:
        self._scan = scan
        self._client = client
        self._emit = emit
        self._gaps = Gaps(scan.spans, size=0) if scan.presliced else Gaps(spans.joined(scan.spans))
        self._list_size = min(scan.shape.page_size, scan.page_size)
        self._completer = Completer(
            client,
            scan.type,
            scan.shape,
            batch_size=self._list_size,
            may_lag=scan.may_lag,
            confirms=scan.confirms,
        )
        self._seekable: bool | None = False
        """Whether a list can start at any id. While that is being probed, it is None, and splits hope for it."""
        self._searching = True
        """False once search has let a scan down that lists can finish alone."""
        self._pressed = scan.query is not None
        """Whether lists alone would have had to wait, for their budget or for each other's cursors."""
        self._short: dict[Span, int] = {}
        self._last_page: RecordPage | None = None
        self._page_seconds = 0.0
        self._working = self._page_bytes = self._delivering = 0
        self._changed = asyncio.Event()

    async def run(self) -> None:
        scan, gaps = self._scan, self._gaps.all
        while scan.serial and gaps:
            await (self._list if self._listable(gaps[0]) else self._search)(gaps[0])
        async with tasks.group() as group:
            # Most scans end within one page, and then need no probe and no splitting.
            if len(gaps) == 1 and gaps[0].lo == 0:
                group.create_task(self._first_page(gaps[0]))
                await self._changed.wait()
            if scan.query is None and gaps:
                self._seekable = None
                group.create_task(self._probe())
            lanes = [(Budget.SEARCH, self._next_search)] * _SEARCHERS
            if scan.query is None:
                lanes += [(Budget.GENERAL, self._next_list)] * self._client.connections
            running = [group.create_task(self._lane(*lane)) for lane in lanes]
            while gaps or self._delivering:
                await self._changed.wait()
            for task in running:
                task.cancel()

    async def doubts(self) -> Doubts:
        completer = self._completer
        while self._short and completer.bin.whole is None:
            await completer.bin.read_on()
        unnamed = {
            span: count - sum(map(span.holds, completer.bin.lately)) for span, count in self._short.items()
        }
        short = [span for span, count in unnamed.items() if count > 0]
        return Doubts(
            completer.unanswered, sum(map(unnamed.__getitem__, short)), short, completer.unconfirmed
        )

    async def _first_page(self, gap: Gap) -> None:
        """A page that is slow to come is a large one, so the other readers do not wait for it."""

        def overdue() -> None:
            self._page_seconds = max(self._page_seconds, _SLOW_PAGE_SECONDS)
            self._wake()

        searches = self._scan.query is not None
        async with self._client.limiter.ahead(Budget.SEARCH if searches else Budget.GENERAL):
            timer = asyncio.get_running_loop().call_later(_SLOW_PAGE_SECONDS, overdue)
            try:
                await (self._search if searches else self._list)(gap)
            finally:
                timer.cancel()

    async def _probe(self) -> None:
        self._seekable = await records.cursors_are_ids(self._client, self._scan.type, self._last_page)
        self._wake()

    @property
    def _slow(self) -> bool:
        return self._page_seconds >= _SLOW_PAGE_SECONDS

    @property
    def _busy_lists(self) -> float:
        """The connections that lists take up when they run at their limit."""
        return self._page_seconds * self._client.limiter.rate(Budget.GENERAL)

    @property
    def _searches_help(self) -> bool:
        """Whether to take records from search. It adds nothing while lists alone keep every connection busy."""
        return self._saves_calls and self._busy_lists < self._client.connections

    @property
    def _saves_calls(self) -> bool:
        """Whether search's values are worth their lag. They are not while lists need not wait."""
        if not self._scan.may_lag or (self._completer.names and not self._completer.search_values.names):
            return False
        if not self._pressed:
            left = sum(_CHAIN_SPLIT if gap.size is None else gap.size for gap in self._gaps.all)
            self._pressed = (
                self._seekable is False or left > self._client.limiter.spare(Budget.GENERAL) * PAGE
            )
        return self._pressed

    async def _lane(self, budget: Budget, next_step: Callable[[], _Step | None]) -> None:
        while True:
            while not (self._has_room() and next_step()):
                await self._changed.wait()
            async with self._client.limiter.ahead(budget):
                if self._has_room() and (step := next_step()):
                    self._working += 1
                    await step()
                    self._working -= 1
                    self._wake()

    def _has_room(self) -> bool:
        """Where records are large, fewer pages are read at once."""
        return self._working * self._page_bytes < _BYTES_IN_FLIGHT

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def _listable(self, gap: Gap) -> bool:
        return self._scan.query is None and bool(self._seekable or gap.chained)

    def _next_list(self) -> _Step | None:
        gap = next(filter(self._listable, self._gaps.free()), None)
        return partial(self._list, gap) if gap else None

    def _next_search(self) -> _Step | None:
        gaps, may_lag = self._gaps, self._scan.may_lag
        if self._seekable is not False:
            if not self._searching:
                return None
            # Splitting comes first, until every reader has a gap. More would only leave more half pages.
            wanted = len(gaps.all) < min(self._client.connections, 2 * self._busy_lists) + _SEARCHERS
            free = gaps.to_search()
            if wanted and (gap := gaps.to_split(finely=self._slow or (self._saves_calls and not free))):
                return partial(self._split, gap)
            return partial(self._search, free) if free and self._seekable and self._searches_help else None
        if gap := next((gap for gap in gaps.free() if not self._listable(gap)), None):
            return partial(self._search, gap)
        gap = gaps.to_split() if self._searching else None
        return partial(self._split, gap) if gap and (may_lag or not self._listable(gap)) else None

    async def _list(self, gap: Gap) -> None:
        gap.reading = True
        client, object_type = self._client, self._scan.type
        after = (str(gap.lo) if self._seekable else gap.cursor) if gap.lo else gap.cursor
        clock = asyncio.get_running_loop().time
        began = clock()
        page = await records.list_page(
            client, object_type, self._completer.names, after, self._list_size, self._scan.shape.history
        )
        self._page_seconds = clock() - began
        valued = page is not None
        page = page or await records.list_ids(client, object_type, after, self._list_size)
        self._check_order(page.results, gap.lo)
        end = page.results[-1].id + 1 if page.results else gap.lo
        if page.after is None:
            end = END
        elif not page.results:
            if page.after == after:
                raise stuck(records.path(object_type))
            end = max(end, int(page.after)) if self._seekable and page.after.isdecimal() else end
        gap.cursor, gap.reading = page.after, False
        self._last_page = RecordPage(page.results[-2:], paging=page.paging)
        span = self._gaps.advance(gap, end, len(page.results))
        await self._deliver(self._completer.listed(page.results, span, valued=valued))

    async def _search(self, gap: Gap) -> None:
        gap.reading = True
        offset, asked = 0, Span(gap.lo, gap.hi)
        page, valued = await self._ask(asked)
        if self._is_short(page):
            if self._listable(gap):
                self._searching = gap.reading = False
                return
            page, valued = await self._ask(asked)
        short = self._is_short(page)
        while page.after and not page.results:  # a whole page was deleted since it was indexed
            offset += self._scan.page_size
            if offset >= SEARCH_DEPTH:
                raise stuck(records.path(self._scan.type, "/search"))
            page, valued = await self._ask(asked, offset)
        self._check_order(page.results, gap.lo, "/search")
        end = page.results[-1].id + 1 if page.results and (page.after or short) else asked.hi
        if short:
            covered = Span(asked.lo, end)
            total = await records.count(self._client, self._scan.type, within(covered, self._scan.query))
            if total > len(page.results):
                self._short[covered] = total - len(page.results)
        if asked.hi == gap.hi:
            gap.size = page.known_total
        gap.cursor, gap.reading = None, False
        span = self._gaps.advance(gap, end, len(page.results))
        await self._deliver(self._completer.searched(page.results, span, valued=valued))

    def _is_short(self, page: RecordPage, offset: int = 0) -> bool:
        """Whether a search gave fewer records than its own total and next offset promise."""
        end = page.total
        if page.after:
            end = min(end, int(page.after) if page.after.isdecimal() else offset + self._scan.page_size)
        return len(page.results) < end - offset

    async def _split(self, gap: Gap) -> None:
        gap.splitting = True
        seeks = self._seekable is not False
        # A chain of opaque cursors cannot jump, so its gap is shortened from the far end.
        from_top = self._listable(gap) and not seeks
        # Where pages are slow, a split that fetches none gets the list readers going much sooner.
        reads = not seeks or (self._saves_calls and not self._slow)
        rank, taken = gap.middle(_CHAIN_SPLIT) if from_top else gap.middle(), gap.taken
        try:
            page, valued = await self._ask(Span(gap.lo, gap.hi), rank - 1, descending=from_top, reads=reads)
        except (RefusedError, UnavailableError):
            if self._scan.query is not None:
                raise
            self._searching = False
            return
        if reads and self._is_short(page, rank - 1):
            del page.results[1:]  # so it marks where to split, and covers nothing
        while self._seekable is None:
            await self._changed.wait()
        gap.splitting = False
        if seeks and not self._seekable:
            return  # the probe has failed meanwhile, so no list could begin above the hole
        if hole := self._gaps.cut(gap, page, rank, gap.taken - taken, from_top=from_top):
            await self._deliver(self._completer.searched(page.results, hole, valued=valued))

    async def _ask(
        self, span: Span, offset: int = 0, *, descending: bool = False, reads: bool = True
    ) -> tuple[RecordPage, bool]:
        """One search, and whether it asked for the values."""
        query = within(span, self._scan.query)
        limit = self._scan.page_size if reads else 1
        search = partial(
            records.search,
            self._client,
            self._scan.type,
            query,
            limit=limit,
            offset=offset,
            descending=descending,
        )
        taken = sum(gap.taken for gap in self._gaps.all[:1])
        valued = reads and self._saves_calls and bool(self._completer.names)
        try:
            page = await search(self._completer.names if valued else ())
        except RefusedError as error:
            if not valued or error.status not in (400, 413):
                raise
            # HubSpot documents a limit on the body, which it has not been seen to apply to these names.
            self._completer.search_values.trusted = valued = False
            page = await search(())
        if len(self._gaps.all) == 1 and page.known_total:
            self._scan.on_total(page.total - (self._gaps.all[0].taken - taken))
        return page, valued

    def _check_order(self, found: Sequence[Record], lo: int, action: str = "") -> None:
        ids = [lo - 1, *(record.id for record in found)]
        if not all(map(int.__lt__, ids, ids[1:])):
            raise stuck(records.path(self._scan.type, action))

    async def _deliver(self, completing: Awaitable[Page]) -> None:
        self._delivering += 1
        self._wake()
        page = await completing
        self._page_bytes = max(page.nbytes, self._page_bytes * 9 // 10)
        await self._emit(page)
        self._delivering -= 1
        self._wake()
