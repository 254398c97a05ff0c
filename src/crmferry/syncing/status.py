"""`status`: how fresh a copy is, from what it has recorded."""

from datetime import UTC, datetime

from crmferry import runtime
from crmferry.destinations import Address
from crmferry.options.sync import StatusOptions
from crmferry.spelling import parse_interval
from crmferry.summaries.sync import StatusSummary, TableStatus
from crmferry.syncing.copy.store import Store
from crmferry.syncing.outcome import row_counts
from crmferry.syncing.writer import open_writer


async def status(options: StatusOptions) -> StatusSummary:
    limit = None if options.max_lag is None else parse_interval(options.max_lag, "--max-lag").total_seconds()
    now = datetime.fromtimestamp(runtime.current().clock(), UTC)
    async with open_writer(Address.of(options), create=False, read_only=True) as writer:
        state = writer.state
        rows = await writer.ask(row_counts, Store(writer.destination, state, lambda: now))
    tables = {
        name: TableStatus(
            rows=rows[name],
            loaded=table.loaded,
            last_sync=table.last_success,
            lag_seconds=_age(table.last_success, now),
            oldest_sweep=table.oldest_check,
            last_error=table.last_error,
        )
        for name, table in state.tables.items()
        if name in rows
    }
    lags = {name: table.lag_seconds for name, table in tables.items()}
    return StatusSummary(
        destination=writer.destination.name,
        account_id=state.copy.account_id,
        tables=tables,
        runs=state.copy.runs,
        lagging=[name for name, lag in lags.items() if limit is not None and (lag is None or lag > limit)],
    )


def _age(moment: datetime | None, now: datetime) -> float | None:
    return None if moment is None else max(0, round((now - moment).total_seconds(), 1))
