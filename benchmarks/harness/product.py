"""Running crmferry, and looking at what it wrote."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import duckdb

from .hubspot import HubSpot, Run
from .report import BenchmarkError

CRMFERRY = (sys.executable, "-m", "crmferry")


def sync(
    hubspot: HubSpot, file: Path, *flags: str, tables: str = "contacts", kill_after: float | None = None
) -> Run:
    command = [*CRMFERRY, "sync", str(file), "--tables", tables, *flags]
    return hubspot.run(command, file.parent, kill_after=kill_after)


def query(file: Path, sql: str) -> list[tuple[Any, ...]]:
    with duckdb.connect(file, read_only=True) as connection:
        return connection.execute(sql).fetchall()


def expect_contacts(hubspot: HubSpot, who: str, ids: Iterable[int]) -> None:
    """Fail unless these are the account's contacts, each of them once."""
    found, wanted = sorted(ids), sorted(hubspot.account.ids("contacts"))
    if found != wanted:
        missing = len(set(wanted).difference(found))
        extra = len(found) - len(wanted) + missing
        raise BenchmarkError(f"{who} has {missing:,} contacts too few and {extra:,} too many.")


def expect_copy(hubspot: HubSpot, file: Path) -> None:
    expect_contacts(hubspot, "crmferry", (row[0] for row in query(file, "SELECT id FROM contacts")))
