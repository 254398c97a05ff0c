"""How a sync ended: for its caller, for `status`, and in the `sync_status` table."""

import asyncio
import logging
from dataclasses import fields
from functools import partial

from crmferry.catalog.schema import Table
from crmferry.catalog.tables import DELETED_RECORDS, SYNC_STATUS
from crmferry.catalog.values import EPOCH
from crmferry.errors import IncompleteError
from crmferry.spans import EVERYTHING
from crmferry.summaries.sync import AuditSummary, Changes, RunRecord, SyncSummary
from crmferry.syncing.copy.fed import Fed
from crmferry.syncing.copy.store import Store
from crmferry.syncing.run import Run

log = logging.getLogger(__name__)

_RUNS_KEPT = 10


def row_counts(store: Store) -> dict[str, int]:
    """Of the tables that copy something in HubSpot, which are those that a run reports on."""
    names = [name for name in store.state.visible() if name not in (DELETED_RECORDS.name, SYNC_STATUS.name)]
    return {name: store.destination.count(Table(name, ())) for name in names}


async def conclude(run: Run, calls: int, error: BaseException | None = None) -> SyncSummary:
    """Record the run in the copy, and sum it up."""
    await run.writer.commit()
    store, state = run.store, run.store.state
    stopped = None if error is None else str(error) or "Interrupted."
    names = run.names
    _update_fed_states(run)
    for name, table in state.tables.items():
        if name in names or name in run.completeness:
            found = run.completeness[name]
            table.last_error = found.reason or stopped
            if found.state == "complete" and not stopped:
                table.last_success = found.as_of or run.started

    rows = await run.writer.ask(row_counts, store)
    assert state.copy.account_id is not None
    summary = SyncSummary(destination=store.destination.name, account_id=state.copy.account_id)
    for name in rows:
        if name in names and not run.is_out(name):
            summary.tables[name] = tally = store.tallies[name]
            tally.rows, tally.oldest_sweep = rows[name], state.tables[name].oldest_check
    changes = {
        name: Changes(**{field.name: getattr(tally, field.name) for field in fields(Changes)})
        for name, tally in store.tallies.items()
        if name in rows
    }
    record = RunRecord(
        started=run.started,
        api_calls=calls,
        tables={name: changed for name, changed in changes.items() if changed != Changes()},
        error=stopped,
    )
    state.copy.runs = [record, *state.copy.runs][:_RUNS_KEPT]
    await run.writer.commit(partial(_write_status, store, rows))
    return summary


def _update_fed_states(run: Run) -> None:
    """A table that is worked out from records is as far along as the last of its feeds."""
    feeds = [each for each in run.records if isinstance(each, Fed)]
    for name in {each.fed.name for each in feeds}:
        state, indexes = run.store.state.tables[name], [each.state for each in feeds if each.fed.name == name]
        state.loaded = all(index.loaded for index in indexes)
        state.mark_checked(EVERYTHING, min(index.oldest_check or EPOCH for index in indexes))


def _write_status(store: Store, rows: dict[str, int]) -> None:
    table, state = store.tracked(SYNC_STATUS), store.state
    if table is None:
        return
    fresh = SYNC_STATUS.rows(
        (name, state.copy.account_id, rows[name], each.last_success, each.oldest_check, each.last_error)
        for name, each in state.visible().items()
        if name in rows and (each.last_success or each.last_error)
    )
    store.mend([store.diff(table, fresh)])


def finish(run: Run, summary: SyncSummary | AuditSummary, calls: int, rate_limited: int) -> None:
    """Fill in what syncs and audits both report. Raises if a table failed."""
    hidden = run.store.state.tables.keys() - run.store.state.visible()
    names = sorted((run.names | run.completeness.keys()) - hidden)
    summary.completeness = {name: run.completeness[name] for name in names}
    summary.skipped = {name: why for name, why in run.skipped.items() if name not in hidden}
    summary.failed = {name: why for name, why in run.failed.items() if name not in hidden}
    summary.warnings, summary.started = run.warnings, run.started
    summary.api_calls, summary.rate_limited, summary.quota_left = calls, rate_limited, run.client.quota.left
    summary.seconds = round(asyncio.get_running_loop().time() - run.began, 3)
    if summary.failed:
        error = IncompleteError(
            "\n".join(f"Cannot read {name}: {why}" for name, why in summary.failed.items())
        )
        error.summary = summary
        raise error


def log_poll(run: Run, summary: SyncSummary) -> None:
    """One line for a monitor. A table's lag is the age of the newest change that it is sure to have."""
    now, states = run.client.now(), run.store.state.tables
    tables = {
        name: {
            **{kind: getattr(table, kind) for kind in ("rows", "inserted", "updated", "deleted")},
            "lag_seconds": round((now - (states[name].last_success or run.started)).total_seconds(), 1),
        }
        for name, table in summary.tables.items()
    }
    figures = {
        name: getattr(summary, name) for name in ("api_calls", "rate_limited", "quota_left", "seconds")
    }
    problems = {
        "failed": list(summary.failed),
        "partial": [name for name, each in summary.completeness.items() if each.state == "partial"],
        "unreadable": [name for name, why in summary.skipped.items() if why.in_copy],
    }
    changed = sum(table.inserted + table.updated + table.deleted for table in summary.tables.values())
    details = {"event": "poll", "tables": tables, **figures, **problems}
    log.info(
        "Synced: %s rows changed, in %s calls",
        f"{changed:,}",
        f"{summary.api_calls:,}",
        extra={"fields": details},
    )
