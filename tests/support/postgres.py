"""A throwaway Postgres server, from the binaries that the machine has."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest


def find_binaries() -> Path | None:
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), key=lambda path: float(path.parts[-3]))
    found = debian[-1] if debian else shutil.which("initdb")
    return Path(found).parent if found else None


def _owner() -> dict[str, object]:
    """Postgres refuses to run as root."""
    if os.name != "posix" or os.geteuid() != 0:
        return {}
    import pwd

    try:
        user = pwd.getpwnam("postgres")
    except KeyError:
        user = pwd.getpwnam("nobody")
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}


class PostgresServer:
    def __init__(self, binaries: Path, folder: Path) -> None:
        self._binaries = binaries
        self._folder = folder
        self._owner = _owner()
        self._password = secrets.token_hex(12)
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        (folder / "password").write_text(self._password)
        if self._owner:
            for path in (folder, folder / "password"):
                os.chown(path, self._owner["user"], self._owner["group"])
        self._run(
            "initdb",
            "-U",
            "admin",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        )
        with (folder / "data" / "postgresql.conf").open("a") as settings:
            settings.write(
                f"listen_addresses = '127.0.0.1'\nport = {self.port}\nunix_socket_directories = ''\n"
                "fsync = off\nfull_page_writes = off\ntimezone = 'UTC'\n"
            )

    def _run(self, program: str, *arguments: str) -> None:
        command = [self._binaries / program, "-D", "data", *arguments]
        done = subprocess.run(command, cwd=self._folder, capture_output=True, text=True, **self._owner)
        log = self._folder / "log"
        assert done.returncode == 0, done.stderr + (log.read_text() if log.exists() else "")

    def start(self) -> None:
        self._run("pg_ctl", "start", "-w", "-l", "log")

    def stop(self) -> None:
        self._run("pg_ctl", "stop", "-w", "-m", "fast")

    def restart(self) -> None:
        """Drops every connection, and keeps the data and the port."""
        self.stop()
        self.start()

    def administer(self, *statements: str) -> None:
        import psycopg

        url = f"postgresql://admin:{self._password}@127.0.0.1:{self.port}/postgres"
        with psycopg.connect(url, autocommit=True) as connection:
            for statement in statements:
                connection.execute(statement)


@pytest.fixture(scope="session")
def postgres_server():
    binaries = find_binaries()
    if binaries is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Postgres is not installed.")
    # Not under pytest's own folder, which another user cannot enter.
    with tempfile.TemporaryDirectory(prefix="crmferry-postgres-") as folder:
        server = PostgresServer(binaries, Path(folder))
        server.start()
        yield server
        server.stop()


@pytest.fixture
def postgres_url(postgres_server):
    """A fresh database, owned by a role that is no superuser and has a password."""
    name, password = f"test_{secrets.token_hex(6)}", secrets.token_hex(12)
    postgres_server.administer(
        f"CREATE ROLE {name} LOGIN PASSWORD '{password}'", f"CREATE DATABASE {name} OWNER {name}"
    )
    yield f"postgresql://{name}:{password}@127.0.0.1:{postgres_server.port}/{name}"
    postgres_server.administer(f"DROP DATABASE {name} WITH (FORCE)")
