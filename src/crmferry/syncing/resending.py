"""`--resend`: resets tables of a stream, and sends them again."""

from collections.abc import Collection, Iterable

from crmferry.catalog.names import Entry
from crmferry.catalog.tables import PROPERTY_HISTORY
from crmferry.errors import UsageError
from crmferry.options.parsing import is_wildcard
from crmferry.syncing.copy.migration import Migration
from crmferry.syncing.run import Run


async def asked_for(run: Run, patterns: Iterable[str], chosen: Collection[Entry]) -> dict[Entry, bool]:
    """The tables to send again, each with whether it was asked for by name."""
    found: dict[Entry, bool] = {}
    for pattern in patterns:
        meant = await run.catalog.find(pattern, "--resend")
        sent = [entry for entry in meant if entry.name in run.store.state.tables]
        if not sent and set(meant).isdisjoint(chosen):
            raise UsageError(f"--resend: {pattern!r} has never been sent. To begin sending it, use --tables.")
        found |= {entry: found.get(entry, False) or not is_wildcard(pattern) for entry in sent}
    return found


def plan(migration: Migration, entries: Iterable[Entry]) -> None:
    """Call this before the tables are planned."""
    for entry in entries:
        if entry.name == PROPERTY_HISTORY.name:  # the ledger keeps what HubSpot has since trimmed
            migration.resent.add(entry.name)
        else:
            migration.restart(entry.name, "it is to be sent again")
