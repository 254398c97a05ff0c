"""The connection to the server: its settings, its lock, and what its errors mean to the user."""

import contextlib
import hashlib
import time
from collections.abc import Iterable, Iterator
from typing import Any

import psycopg
from psycopg import errors
from psycopg.pq import TransactionStatus

from crmferry.databases.postgres import cause, connect
from crmferry.errors import DestinationError, DisconnectedError, UsageError
from crmferry.secrecy import without_password

LOCK_WAIT_SECONDS = 3.0
_SETTINGS = {
    "DateStyle": "ISO",
    "TimeZone": "UTC",
    "extra_float_digits": "1",
    "standard_conforming_strings": "on",
    "default_transaction_isolation": "read committed",
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "lock_timeout": "60s",
    # So that the server soon frees the lock of a sync whose machine has vanished.
    "tcp_keepalives_idle": "60",
    "tcp_keepalives_interval": "10",
    "jit": "off",
}
# Long texts load several times faster, where the server has it and nobody has chosen otherwise.
_QUICK_COMPRESSION = """
    SELECT set_config(name, 'lz4', false) FROM pg_settings
    WHERE name = 'default_toast_compression' AND source = 'default' AND 'lz4' = ANY (enumvals)
"""
# Built-in names come first. The rest of the path stays, for the user's triggers.
_SEARCH_PATH = (
    "SELECT pg_catalog.set_config('search_path', "
    "pg_catalog.rtrim(pg_catalog.concat('pg_catalog,', pg_catalog.current_setting('search_path')), ','), false)"
)
_ADVICE: dict[type[psycopg.Error], str] = {
    errors.InsufficientPrivilege: (
        "A sync needs USAGE and CREATE on its schema (or CREATE on the database, to make the schema), TEMPORARY "
        "on the database, and to own its tables. Reading needs USAGE and SELECT. Grant what is missing"
    ),
    errors.ReadOnlySqlTransaction: "Name the primary server, and a user that may write,",
    errors.DiskFull: "Free some disk space",
    errors.LockNotAvailable: "End the long transaction that holds the table",
    errors.ProgramLimitExceeded: "Drop the columns of removed properties, or move your own to another table,",
    errors.ForeignKeyViolation: "Drop that foreign key of yours, or give it ON DELETE CASCADE or SET NULL,",
    psycopg.IntegrityError: "Drop that constraint of yours",
    psycopg.DataError: "Give that column of yours a type that holds HubSpot's values",
}

_reached: set[str] = set()
"""The servers that have answered this process. Any other that is silent is more likely mistyped than down."""


class Server:
    def __init__(self, url: str, schema: str) -> None:
        address = without_password(url)
        self.name = f"{address} (schema {schema})"
        self._deadline: float | None = None
        try:
            self._connection = connect(url)
        except DisconnectedError as error:
            if address in _reached:
                raise
            raise DestinationError(str(error)) from None
        _reached.add(address)
        self._connection.autocommit = True
        self._connection.prepare_threshold = None

    def configure(self, *, read_only: bool) -> None:
        encoding = self._connection.info.parameter_status("server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise UsageError(
                f"{self.name} has the encoding {encoding}, which cannot hold every text. "
                "Name a database that was created with ENCODING 'UTF8'."
            )
        settings = _SETTINGS | ({"default_transaction_read_only": "on"} if read_only else {})
        self.run(_SEARCH_PATH)
        self.run(_QUICK_COMPRESSION)
        self.query(
            "SELECT set_config(name, value, false) FROM unnest(%s::text[], %s::text[]) AS wanted (name, value) "
            "WHERE current_setting(name, true) IS NOT NULL",  # older servers lack some
            list(settings),
            list(settings.values()),
        )

    def lock(self, schema: str) -> None:
        """Keep other syncs out of the schema for as long as the connection lasts."""
        key = int.from_bytes(hashlib.sha256(f"crmferry {schema}".encode()).digest()[:7])
        with self.transaction():
            self.run(f"SET LOCAL lock_timeout = {LOCK_WAIT_SECONDS * 1000:.0f}")
            try:
                self._connection.execute("SELECT pg_advisory_lock(%s)", [key])
            except errors.LockNotAvailable:
                raise DestinationError(
                    f"Another sync is writing to {self.name}. Wait for it to end or stop it, and run this again."
                ) from None

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if self._connection.closed or isinstance(error, errors.AdminShutdown | errors.DeadlockDetected):
                raise DisconnectedError(f"The work on {self.name} was cut off: {cause(error)}") from None
            if self._deadline is not None:
                raise
            advice = next((text for kind, text in _ADVICE.items() if isinstance(error, kind)), "Mend that")
            raise DestinationError(
                f"Cannot use {self.name}: {cause(error)} {advice} and run it again; what was committed is kept."
            ) from None

    def run(self, *statements: str) -> None:
        if self._deadline is not None:
            left = max(1, (self._deadline - time.monotonic()) * 1000)
            statements = (f"SET LOCAL statement_timeout = {left:.0f}", *statements)
        with self._explained():
            self._connection.execute(";\n".join(statements).encode())

    def query(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self._explained():
            return self._connection.execute(statement.encode(), parameters or None).fetchall()

    def copy_in(self, target: str, chunks: Iterable[memoryview]) -> None:
        statement = f"COPY {target} FROM STDIN (FORMAT csv)"
        with self._explained(), self._connection.cursor() as cursor, cursor.copy(statement.encode()) as copy:
            for chunk in chunks:
                copy.write(chunk)

    @contextlib.contextmanager
    def copy_out(self, query: str) -> Iterator[Iterable[bytes | bytearray | memoryview]]:
        """Gives the rows as CSV, one at a time."""
        statement = f"COPY ({query}) TO STDOUT (FORMAT csv)"
        with self._explained(), self._connection.cursor() as cursor, cursor.copy(statement.encode()) as copy:
            yield copy

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Begins one, or else joins the one that is open."""
        if self._connection.info.transaction_status == TransactionStatus.INTRANS:
            yield
            return
        with self._explained(), self._connection.transaction():
            yield

    @contextlib.contextmanager
    def savepoint(self, *, undo: bool = False) -> Iterator[None]:
        """What is done in the block is undone if it fails, or with `undo` in any case."""
        with self._explained(), self._connection.transaction(force_rollback=undo):
            yield

    @contextlib.contextmanager
    def within(self, seconds: float) -> Iterator[None]:
        """Cancel the block's statements once the time is up. It must be used in a transaction.

        Their errors come as psycopg's own, unless the connection is lost.
        """
        self._deadline = time.monotonic() + seconds
        try:
            yield
        finally:
            self._deadline = None
        self.run("SET LOCAL statement_timeout = 0")

    def close(self) -> None:
        self._connection.close()
