"""Asks before writing, where there is someone to ask."""

from crmferry import runtime
from crmferry.errors import UsageError


async def ask(plan: object, needs_consent: str | None) -> None:
    """Raise unless the plan may go ahead. With nobody to ask it may, unless it `needs_consent`."""
    approved = await runtime.current().progress.approves(plan)
    if approved is None and needs_consent:
        raise UsageError(f"This would {needs_consent}. See what with --dry-run, and go ahead with --yes.")
    if approved is False:
        raise UsageError("Cancelled. Nothing was written.")
