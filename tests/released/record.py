"""Writes the archive of what a release stores. Copy this folder into a checkout of that release, and run
`python -m tests.released.record` there."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import crmferry
from crmferry.cli import run
from crmferry.destinations.limits import Limits
from crmferry.sandbox import Fault
from tests.released import account
from tests.support.postgres import PostgresServer, find_binaries
from tests.support.world import World


@contextlib.contextmanager
def synced(folder, destination, *, wide=False):
    folder.mkdir()
    with World(folder, **account.SETTINGS).active() as world, contextlib.chdir(folder):
        world.destination = destination
        account.build(world, wide=wide)
        world.sync(tables=account.TABLES, **account.CHOICES)
        account.edit(world)
        world.sync(tables=account.TABLES)
        yield world


def record_postgres(out):
    with tempfile.TemporaryDirectory() as folder:
        server = PostgresServer(find_binaries(), Path(folder))
        server.start()
        try:
            server.administer("CREATE ROLE ada LOGIN PASSWORD 'ada'", "CREATE DATABASE ada OWNER ada")
            url = f"postgresql://ada:ada@127.0.0.1:{server.port}/ada"
            with synced(out / "postgres", url, wide=True):
                command = [find_binaries() / "pg_dump", "--no-owner", "--inserts", "--schema=hubspot", url]
                lines = subprocess.check_output(command, text=True).splitlines(keepends=True)
                Path("dump.sql").write_text("".join(line for line in lines if not line.startswith("\\")))
        finally:
            server.stop()


def record_warehouse(out):
    """With so little room in a table that contacts have a further part."""
    from crmferry.destinations.warehouse.kinds import KINDS

    narrow = replace(KINDS["duckdb"], limits=Limits(safe_columns=4, usual_columns=4))
    settings = {"DESTINATION__DUCKDB__CREDENTIALS": str(out / "dlt-duckdb" / "warehouse.duckdb")}
    with (
        patch.dict(KINDS, duckdb=narrow),
        patch.dict(os.environ, settings),
        synced(out / "dlt-duckdb", "dlt:duckdb"),
    ):
        pass


def record_profiles_and_job(world):
    Path("crmferry.toml").write_text(account.JOB)
    crmferry.run("new")
    Path("new.csv").unlink()
    world.sandbox.token = account.KEY
    del os.environ["HUBSPOT_TOKEN"]
    with tempfile.TemporaryFile("w+") as typed, patch.object(sys, "stdin", typed):
        typed.write(account.KEY)
        typed.seek(0)
        assert run(["login", "--profile", "acme", "--no-keyring"]) == 0


def record_journal(folder):
    folder.mkdir()
    with World(folder, **account.SETTINGS).active() as world, contextlib.chdir(folder):
        account.build(world)
        for number, (table, rows, options) in enumerate(account.PUSHES):
            world.clock.now = account.pushed_at(number)
            if number == len(account.PUSHES) - 1:
                world.sandbox.index_lag = 300
                world.sandbox.inject(Fault("lost_answer", path="/batch/create"))
            crmferry.push(table, rows, **options)
        made = [world.account.ids("contacts")[-1], *world.account.ids("notes")]
        Path("ids.json").write_text(json.dumps(made))


def record(out):
    record_journal(out / "journal")
    with synced(out / "duckdb", "copy.duckdb") as world:
        record_profiles_and_job(world)
    with synced(out / "events", "changes.jsonl"):
        pass
    record_postgres(out)
    record_warehouse(out)
    archive = shutil.make_archive("released", "xztar", out, owner="root", group="root")
    shutil.move(archive, account.ARCHIVE)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(folder))
