"""`sync`: once, or again and again."""

import asyncio
import contextlib
import logging
from datetime import timedelta

from crmferry import runtime, tasks
from crmferry.catalog.account import Catalog
from crmferry.destinations import Address
from crmferry.errors import (
    CrmferryError,
    DestinationError,
    DisconnectedError,
    IncompleteError,
    QuotaError,
    ReaderGoneError,
    UnavailableError,
)
from crmferry.hubspot.account import Account
from crmferry.hubspot.client import Client
from crmferry.options.parsing import parse_interval, split_list
from crmferry.options.sync import SyncOptions
from crmferry.reading.access import refusal
from crmferry.session import Session
from crmferry.summaries.progress import Polled
from crmferry.summaries.sync import SyncSummary
from crmferry.syncing import outcome, preparation
from crmferry.syncing.engine import bring_up_to_date
from crmferry.syncing.estimate import estimate
from crmferry.syncing.run import Run
from crmferry.syncing.writer import open_writer

log = logging.getLogger(__name__)

_METADATA_LIFE = timedelta(hours=1).total_seconds()
_AFTER_RESET = 60.0
_RECONNECT_WAITS = (1, 2, 4, 8, 15, 30)


async def sync(session: Session, options: SyncOptions) -> SyncSummary:
    Address.of(options).check(migrates=options.migrate_schema, resends=options.resend is not None)
    async with session.client(options) as client:
        if options.estimate:
            catalog = Catalog(client, options.account)
            return await estimate(catalog, options, await _survey(catalog, options))
        if options.every is None:
            return await _sync_through_outages(Catalog(client, options.account), options)
        return await _poll(client, options, parse_interval(options.every, "--every").total_seconds())


async def _survey(catalog: Catalog, options: SyncOptions) -> Account:
    """Ask at once all that does not depend on the copy."""
    async with tasks.group() as group:
        account = group.create_task(catalog.account())
        await catalog.recall(preparation.named_tables(options))
        chosen = await preparation.choose(catalog, options)
        await tasks.gather(refusal(catalog, entry) for entry in chosen)
    return account.result()


async def _sync_through_outages(catalog: Catalog, options: SyncOptions) -> SyncSummary:
    """The state is in the database, so after a dropped connection a run just begins again."""
    resend = split_list(options.resend)
    for wait in _RECONNECT_WAITS:
        try:
            return await _sync_once(catalog, options, resend)
        except DisconnectedError as error:
            log.warning("%s Trying again in %d s.", error, wait)
            await asyncio.sleep(wait)
    return await _sync_once(catalog, options, resend)


async def _sync_once(
    catalog: Catalog, options: SyncOptions, resend: list[str], deadline: float | None = None
) -> SyncSummary:
    """`resend` is emptied once its tables have been reset, so that a later poll goes on with them."""
    client = catalog.client
    began, calls, rate_limited = client.opened, 0, 0
    if deadline is not None:  # a poll counts only its own
        began, calls, rate_limited = asyncio.get_running_loop().time(), client.calls, client.rate_limited
    account = await _survey(catalog, options)
    async with open_writer(Address.of(options), create=True) as writer:
        run = preparation.begin(catalog, writer, account, options.workers)
        run.began = began
        await preparation.prepare(
            run, options, await preparation.choose(catalog, options, writer.state), resend
        )
        resend.clear()
        log.info("Syncing HubSpot account %d into %s", account.id, writer.destination.name)
        try:
            await bring_up_to_date(run, options, deadline)
        except (CrmferryError, asyncio.CancelledError) as error:
            with contextlib.suppress(DestinationError):
                await outcome.conclude(run, client.calls - calls, error)
            raise
        summary = await outcome.conclude(run, client.calls - calls)
    await catalog.remember()
    _forget_busy_definitions(run)
    try:
        outcome.finish(run, summary, client.calls - calls, client.rate_limited - rate_limited)
    finally:
        outcome.log_poll(run, summary)
    return summary


def _forget_busy_definitions(run: Run) -> None:
    """A property may have become sensitive, so the next poll rereads those of the types that changed or failed."""
    for table in run.records:
        tally = run.store.tallies[table.name]
        if tally.inserted or tally.updated or run.is_out(table.name):
            run.catalog.forget_properties(table.type)


async def _poll(client: Client, options: SyncOptions, interval: float) -> SyncSummary:
    """Sync until cancelled. The destination is closed between polls, so that others can open it."""
    clock = asyncio.get_running_loop().time
    catalog, stale_at = Catalog(client, options.account), clock() + _METADATA_LIFE
    resend = split_list(options.resend)
    while True:
        if clock() >= stale_at:
            catalog, stale_at = Catalog(client, options.account), clock() + _METADATA_LIFE
        next_poll = clock() + interval
        try:
            summary = await _sync_once(catalog, options, resend, next_poll)
            runtime.current().progress.tell(Polled(summary))
        except ReaderGoneError:
            raise
        except QuotaError as error:
            log.warning("%s Waiting until then.", error)
            await asyncio.sleep((error.resets_at - client.now()).total_seconds() + _AFTER_RESET)
            client.quota.forget()
        except (UnavailableError, DestinationError, IncompleteError) as error:
            log.error("%s Trying again at the next poll.", error)
            if isinstance(error, IncompleteError):
                stale_at = 0  # a property or a scope may have changed
        await asyncio.sleep(max(0, next_poll - clock()))
