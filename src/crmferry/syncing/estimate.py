"""`sync --estimate`: what a run would cost, from the size of each table and HubSpot's limits."""

import asyncio
import contextlib
import math
from dataclasses import dataclass

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.names import Events, Links, Objects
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
from crmferry.reading.children import FAMILIES, MEMBERS
from crmferry.reading.feeds import feeds_of
from crmferry.reading.links import linked_types
from crmferry.summaries.sync import Estimate, Skipped, SyncSummary
from crmferry.syncing import choices
from crmferry.syncing.copy.fed import index_name
from crmferry.syncing.copy.records import ids_table
from crmferry.syncing.engine import SMALL_TABLE
from crmferry.syncing.preparation import check_account, choose
from crmferry.syncing.state import State, TableState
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


async def estimate(catalog: Catalog, options: SyncOptions, account: Account) -> SyncSummary:
    client, address = catalog.client, Address.of(options)
    state = await asyncio.to_thread(_stored_state, address)
    check_account(state, account, str(address))
    summary = SyncSummary(destination=str(address), account_id=account.id)
    chosen = await choose(catalog, options, state)
    entries = [entry for entry in chosen if isinstance(entry, Objects | Links)]
    await tasks.gather(catalog.access(entry.type) for entry in entries)
    for entry in list(entries):
        if refusal := (await catalog.access(entry.type)).refusal:
            if chosen[entry]:
                raise refusal
            summary.skipped[entry.name] = Skipped(reason=str(refusal), scopes=list(entry.scopes))
            entries.remove(entry)

    events = [entry for entry in chosen if isinstance(entry, Events)]
    history = choices.updated(state.copy.choices, options).history
    feeds = [
        feed
        for entry in events
        if entry.table not in FAMILIES
        for feed in (await feeds_of(catalog, entry.table, history, catalog.properties))[0]
        if not feed.idle
    ]
    types = list(dict.fromkeys(entry.type for entry in entries))
    counted = list(dict.fromkeys([*types, *(feed.type for feed in feeds)]))
    sizes = dict(
        zip(counted, await tasks.gather(_size(catalog, each, summary) for each in counted), strict=True)
    )
    work, swept = Work(), Work()

    def follow(size: int) -> None:
        if options.mode != "initial":
            work.searches += 2 * (size > SMALL_TABLE)
            (swept if size > SMALL_TABLE else work).lists += max(1, math.ceil(size / PAGE))

    for object_type in types:
        name, size = (
            object_type.table if Objects(object_type) in chosen else ids_table(object_type),
            sizes[object_type],
        )
        if loads := _loads(state.tables.get(name), options):
            work.loaded_records += size
        else:
            follow(size)
        if Links(object_type) in entries and size:
            payer = work if loads or _loads(state.tables.get(object_type.links_table), options) else swept
            payer.link_reads += math.ceil(size / BATCH) * len(await linked_types(catalog, object_type))
    for feed in feeds:
        index = state.tables.get(index_name(feed))
        if _loads(index, options) or (
            index and set(feed.shape.history) - set(index.sources[feed.type.table])
        ):
            work.lists += math.ceil(sizes[feed.type] / feed.shape.page_size)
        else:
            follow(sizes[feed.type])
    for family in (FAMILIES[entry.table] for entry in events if entry.table in FAMILIES):
        parents = (await family.parents(catalog)).values()
        payer = swept if family is MEMBERS and family.table.name in state.tables else work
        payer.lists += sum(max(1, math.ceil((size or 0) / MEMBERS_PAGE)) for size in parents)
        if family is not MEMBERS:
            summary.warnings.append(
                "HubSpot does not count submissions, so they add a call for each 50 that are new."
            )

    share = 0.0 if options.sweep == "off" or options.mode == "initial" else 1.0
    if options.sweep == "auto" and (whole := swept.lists + swept.link_reads):
        share = min(share, full_allowance(client.quota) / whole)
    # A real run asks what this estimate asked, but for the sizes, and reads the properties and look-ups.
    metadata = client.calls - sum(map(bool, sizes.values())) + len(types) + len(chosen) - len(entries)
    work.lists += math.ceil(swept.lists * share) + metadata
    work.link_reads += math.ceil(swept.link_reads * share)
    calls, seconds = work.cost(client.limiter)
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


def _loads(table: TableState | None, options: SyncOptions) -> bool:
    owed = table is None or bool(table.owed)
    return options.mode == "resync" or (owed and (options.mode != "incremental" or options.start == "0"))


async def _size(catalog: Catalog, object_type: ObjectType, summary: SyncSummary) -> int:
    if not (await catalog.access(object_type)).has_records:
        return 0
    total = await records.count(catalog.client, object_type, Query())
    if total == SEARCH_DEPTH:
        summary.warnings.append(
            f"{object_type.table}: HubSpot counts no further than {total:,}; there may be more."
        )
    return total
