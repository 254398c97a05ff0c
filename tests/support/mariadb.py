"""A throwaway MariaDB server, from Debian's package."""

import getpass
import os
import secrets
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

_SERVER = Path("/usr/sbin/mariadbd")


def _wait_for(server, port, log):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    pytest.fail(f"MariaDB did not start:\n{log.read_text()}")


@pytest.fixture(scope="session")
def mariadb_url():
    """For a user who has a password and may make databases, which is what datasets are there."""
    if not _SERVER.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("MariaDB is not installed.")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    password = secrets.token_hex(12)
    with tempfile.TemporaryDirectory(prefix="crmferry-mariadb-") as name:
        folder = Path(name)
        common = ["--no-defaults", f"--datadir={folder / 'data'}", "--innodb-log-file-size=16M"]
        subprocess.run(["mariadb-install-db", *common, "--skip-test-db"], check=True, capture_output=True)
        (folder / "init.sql").write_text(
            f"CREATE DATABASE home;\nGRANT ALL ON *.* TO loader@'127.0.0.1' IDENTIFIED BY '{password}';\n"
        )
        options = [
            f"--user={getpass.getuser()}",
            "--bind-address=127.0.0.1",
            f"--port={port}",
            f"--socket={folder / 'socket'}",
            f"--init-file={folder / 'init.sql'}",
            "--skip-name-resolve",
            "--innodb-flush-log-at-trx-commit=0",
            "--debug-no-sync",
        ]
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen([_SERVER, *common, *options], stdout=log, stderr=log) as server,
        ):
            try:
                _wait_for(server, port, folder / "log")
                yield f"mysql+pymysql://loader:{password}@127.0.0.1:{port}/home"
            finally:
                server.kill()
