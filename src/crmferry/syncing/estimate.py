"""`sync --estimate`: what a run would cost, from the size of each table and HubSpot's limits."""

import asyncio
import contextlib
import math
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.names import Entry, Events, Links, Objects
from crmferry.destinations import Address, open_destination
from crmferry.hubspot import records
from crmferry.hubspot.account import Account
from crmferry.hubspot.associations import BATCH
from crmferry.hubspot.limiter import Budget, Limiter
from crmferry.hubspot.lists import MEMBERS_PAGE
from crmferry.hubspot.quota import SMALLEST_DAILY_QUOTA
from crmferry.hubspot.records import PAGE, SEARCH_DEPTH, SEARCH_PAGE, Query
from crmferry.hubspot.types import ObjectType
from crmferry.options.sync import SyncOptions
from crmferry.reading.children import FAMILIES, MEMBERS, Family
from crmferry.reading.feeds import Feed, feeds_of
from crmferry.reading.links import linked_types
from crmferry.summaries.completeness import Completeness
from crmferry.summaries.sync import Estimate, Skipped, SyncSummary
from crmferry.syncing import choices
from crmferry.syncing.copy.departures import index_name
from crmferry.syncing.copy.records import ids_table
from crmferry.syncing.engine import SMALL_TABLE
from crmferry.syncing.feeding import fed_entries
from crmferry.syncing.preparation import check_account, choose
from crmferry.syncing.state import State
from crmferry.syncing.steps.sweep import full_allowance

_ROUND_TRIPS = 3.0  # seconds for the few calls that must wait for each other


@dataclass
class Work:
    loaded_records: int = 0
    """Records that either budget can bring."""
    lists: int = 0
    searches: int = 0
    link_reads: int = 0

    def cost(self, limiter: Limiter) -> tuple[int, float]:
        """The calls and seconds that it takes."""
        listing, searching = limiter.rate(Budget.GENERAL), limiter.rate(Budget.SEARCH)
        after_burst = max(0, self.loaded_records + (self.lists - limiter.burst(Budget.GENERAL)) * PAGE)
        loading = min(after_burst, self.loaded_records) / (listing * PAGE + searching * SEARCH_PAGE)
        searched = math.ceil(loading * searching)
        seconds = loading + max(0, after_burst - self.loaded_records) / PAGE / listing
        seconds += self.searches / searching + self.link_reads / limiter.rate(Budget.ASSOCIATIONS)
        listed = math.ceil(max(0, self.loaded_records - searched * SEARCH_PAGE) / PAGE)
        return listed + searched + self.lists + self.searches + self.link_reads, seconds + _ROUND_TRIPS


class _Forecast:
    """Adds up the work of each table. The sweep's is kept apart, since its allowance may cut it short."""

    def __init__(self, catalog: Catalog, options: SyncOptions, state: State) -> None:
        self._catalog = catalog
        self._options = options
        self._tables = state.tables
        self._work, self._swept = Work(), Work()

    def _loads(self, name: str) -> bool:
        options = self._options
        owed = name not in self._tables or bool(self._tables[name].owed)
        return options.mode == "resync" or (owed and (options.mode != "incremental" or options.start == "0"))

    def _follow(self, size: int) -> None:
        if self._options.mode == "initial":
            return
        if size > SMALL_TABLE:
            self._work.searches += 2
            self._swept.lists += _calls(size, PAGE)
        else:
            self._work.lists += _calls(size, PAGE)

    async def add_type(self, object_type: ObjectType, size: int, chosen: Container[Entry]) -> None:
        loads = self._loads(object_type.table if Objects(object_type) in chosen else ids_table(object_type))
        if loads:
            self._work.loaded_records += size
        else:
            self._follow(size)
        if Links(object_type) in chosen and size:
            payer = self._work if loads or self._loads(object_type.links_table) else self._swept
            payer.link_reads += _calls(size, BATCH) * len(await linked_types(self._catalog, object_type))

    def add_feed(self, feed: Feed, size: int) -> None:
        name = index_name(feed.table, feed.type)
        index = self._tables.get(name)
        if self._loads(name) or (index and set(feed.shape.history) - set(index.sources[feed.type.table])):
            self._work.lists += math.ceil(size / feed.shape.page_size)
        else:
            self._follow(size)

    async def add_family(self, family: Family) -> None:
        sizes = (await family.parents(self._catalog, Completeness())).values()
        payer = self._swept if family is MEMBERS and family.table.name in self._tables else self._work
        payer.lists += sum(_calls(size or 0, MEMBERS_PAGE) for size in sizes)

    def total(self, metadata_calls: int) -> Work:
        options, work, swept = self._options, self._work, self._swept
        share = 0.0 if options.sweep == "off" or options.mode == "initial" else 1.0
        if options.sweep == "auto" and (whole := swept.lists + swept.link_reads):
            share = min(share, full_allowance(self._catalog.client.quota) / whole)
        return replace(
            work,
            lists=work.lists + math.ceil(swept.lists * share) + metadata_calls,
            link_reads=work.link_reads + math.ceil(swept.link_reads * share),
        )


async def estimate(catalog: Catalog, options: SyncOptions, account: Account) -> SyncSummary:
    client, address = catalog.client, Address.of(options)
    state = await asyncio.to_thread(_stored_state, address)
    check_account(state, account, str(address))
    summary = SyncSummary(destination=str(address), account_id=account.id)
    chosen = await choose(catalog, options, state)
    entries = await _readable(catalog, chosen, summary)
    feeds = await _feeds(catalog, chosen, choices.updated(state.copy.choices, options).history)
    types = list(dict.fromkeys(entry.type for entry in entries))
    counted = list(dict.fromkeys([*types, *(feed.type for feed in feeds)]))
    totals = await tasks.gather(_size(catalog, each, summary) for each in counted)
    sizes = dict(zip(counted, totals, strict=True))

    forecast = _Forecast(catalog, options, state)
    for object_type in types:
        await forecast.add_type(object_type, sizes[object_type], entries)
    for feed in feeds:
        forecast.add_feed(feed, sizes[feed.type])
    for entry in chosen:
        if isinstance(entry, Events) and (family := FAMILIES.get(entry.table)):
            await forecast.add_family(family)
            if family is not MEMBERS:
                summary.warnings.append(
                    "HubSpot does not count submissions, so they add a call for each 50 that are new."
                )

    # A real run asks what this estimate asked, but for the sizes, and reads the properties and look-ups.
    metadata_calls = client.calls - sum(map(bool, totals)) + len(types) + len(chosen) - len(entries)
    calls, seconds = forecast.total(metadata_calls).cost(client.limiter)
    summary.estimate = Estimate(
        records={entry.name: sizes[entry.type] for entry in entries if isinstance(entry, Objects)},
        calls=calls,
        seconds=round(seconds, 1),
        quota_share=calls / (client.quota.daily or SMALLEST_DAILY_QUOTA),
    )
    summary.api_calls, summary.quota_left = client.calls, client.quota.left
    return summary


def _stored_state(address: Address) -> State:
    destination = open_destination(address, create=False, read_only=True)
    with contextlib.closing(destination) if destination else contextlib.nullcontext():
        return State.load(destination)


def _calls(rows: int, page: int) -> int:
    """Even learning that there are none takes one."""
    return max(1, math.ceil(rows / page))


async def _readable(
    catalog: Catalog, chosen: Mapping[Entry, bool], summary: SyncSummary
) -> list[Objects | Links]:
    entries = [entry for entry in chosen if isinstance(entry, Objects | Links)]
    accesses = await tasks.gather(catalog.access(entry.type) for entry in entries)
    for entry, access in zip(entries, accesses, strict=True):
        if access.refusal:
            if chosen[entry]:
                raise access.refusal
            summary.skipped[entry.name] = Skipped(
                reason=str(access.refusal), scopes=list(access.refusal.scopes)
            )
    return [entry for entry in entries if entry.name not in summary.skipped]


async def _feeds(catalog: Catalog, chosen: Iterable[Entry], history: Sequence[str]) -> list[Feed]:
    found: list[Feed] = []
    for entry in fed_entries(chosen):
        feeds, _ = await feeds_of(catalog, entry.table, history, catalog.properties)
        found += (feed for feed in feeds if not feed.idle)
    return found


async def _size(catalog: Catalog, object_type: ObjectType, summary: SyncSummary) -> int:
    if not (await catalog.access(object_type)).has_records:
        return 0
    counted = partial(
        catalog.once, ("size", object_type.id), partial(records.count, catalog.client, object_type, Query())
    )
    if refused := await catalog.refusal_of(counted()):
        summary.warnings.append(f"{object_type.table} cannot be counted, and is left out. {refused}")
        return 0
    total = await counted()
    if total == SEARCH_DEPTH:
        summary.warnings.append(
            f"{object_type.table}: HubSpot counts no further than {total:,}; there may be more."
        )
    return total
