"""Arrow batches into storage."""

from pathlib import Path

from crmferry.destinations.base import Destination
from crmferry.errors import UsageError


def check_address(address: str) -> None:
    if not address.lower().endswith(".duckdb"):
        raise UsageError(f"{address!r} is not a destination. Name a DuckDB file, such as hubspot.duckdb.")


def shown(address: str) -> str:
    """The address as it may appear in a message."""
    return address


def open_destination(address: str, *, create: bool, read_only: bool = False) -> Destination | None:
    """Open a destination. There is none if it does not exist and is not to be created."""
    from crmferry.destinations.duckdb import DuckDB

    check_address(address)
    path = Path(address).expanduser()
    return DuckDB(path, read_only=read_only) if create or path.exists() else None
