"""`status`: how fresh a copy is, from what it has recorded."""

from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from crmferry import runtime
from crmferry.destinations import Address
from crmferry.errors import UsageError
from crmferry.hubspot.types import BUILT_IN, CUSTOM_SCOPES, ObjectType
from crmferry.options.parsing import parse_interval, split_list
from crmferry.options.sync import StatusOptions
from crmferry.summaries.sync import StatusSummary, TableStatus
from crmferry.syncing.copy.store import Store
from crmferry.syncing.outcome import reported_states, row_counts
from crmferry.syncing.writer import open_writer
from crmferry.tables.names import find_among, tables_for


async def status(options: StatusOptions) -> StatusSummary:
    limit = None if options.max_lag is None else parse_interval(options.max_lag, "--max-lag").total_seconds()
    now = datetime.fromtimestamp(runtime.current().clock(), UTC)
    async with open_writer(Address.of(options), create=False, read_only=True) as writer:
        state = writer.state
        rows = await writer.ask(row_counts, Store(writer.destination, state, lambda: now))
    states = reported_states(state, rows)
    chosen = _chosen(split_list(options.tables), states) if options.tables is not None else states.keys()
    tables = {
        name: TableStatus(
            rows=rows.get(name, 0),
            loaded=table.loaded,
            last_sync=table.last_success,
            lag_seconds=_age(table.last_success, now),
            oldest_sweep=table.oldest_check,
            last_error=table.last_error,
            state=table.last_state
            or ("complete" if table.last_success and not table.last_error else "partial"),
        )
        for name, table in states.items()
        if name in chosen
    }
    lags = {name: table.lag_seconds for name, table in tables.items()}
    return StatusSummary(
        destination=writer.destination.name,
        account_id=state.copy.account_id,
        tables=tables,
        runs=state.copy.runs,
        lagging=[name for name, lag in lags.items() if limit is not None and (lag is None or lag > limit)],
    )


def _chosen(patterns: Iterable[str], held: Collection[str]) -> set[str]:
    """The tables that these names and wildcards mean, as they would to `sync`."""
    customs = {name.removesuffix("_associations") for name in held if name.startswith("custom_")}
    types = [*BUILT_IN, *(ObjectType(name, name, "2-0", CUSTOM_SCOPES) for name in sorted(customs))]
    tables = [each for each in tables_for(types) if each.name in held]
    chosen = {each.name for pattern in patterns for each in find_among(tables, pattern, "--tables")}
    if not chosen:
        raise UsageError("--tables names no table of this copy. Leave it out to see them all.")
    return chosen


def _age(moment: datetime | None, now: datetime) -> float | None:
    return None if moment is None else max(0, round((now - moment).total_seconds(), 1))
