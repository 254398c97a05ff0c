"""Where this machine keeps each account's journal, and for how long."""

import contextlib
import sqlite3
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from crmferry import home
from crmferry.errors import DestinationError, UsageError
from crmferry.pushing.journal import FORMAT, SCHEMA, Journal

KEPT = timedelta(days=90)


def folder() -> Path:
    return home.folder("journals")


def accounts() -> list[int]:
    return sorted(int(path.stem) for path in folder().glob("*.sqlite") if path.stem.isdecimal())


@contextlib.contextmanager
def open_journal(account_id: int, now: datetime | None, *, create: bool) -> Iterator[Journal]:
    """Without `create`, a journal that does not exist is an empty one, and leaves no file.

    `now` is HubSpot's time, by which old runs are dropped. A wrong local clock must not drop any.
    """
    path = folder() / f"{account_id}.sqlite"
    try:
        place = home.private_file(path) if create or path.exists() else ":memory:"
        with contextlib.closing(sqlite3.connect(place, timeout=60, check_same_thread=False)) as db:
            _prepare(db, path)
            journal = Journal(db, account_id)
            if now:
                journal.expire(now - KEPT)
            yield journal
    except sqlite3.Error as error:
        raise DestinationError(
            f"Cannot use the journal {path}, or the temporary folder: {error}. "
            "Mend that, and run the same command again to finish the job."
        ) from error


def _prepare(db: sqlite3.Connection, path: Path) -> None:
    [(version,)] = db.execute("PRAGMA user_version")
    if version > FORMAT:
        raise UsageError(f"{path} has format {version}, and this crmferry reads {FORMAT}. Upgrade crmferry.")
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;")
    if not version:
        db.executescript(SCHEMA)
