"""What only a real process shows: signals, locks, a terminal, and the demo."""

import asyncio
import os
import signal
import subprocess
import sys

import duckdb
import pytest

import crmferry
from crmferry.destinations import duckdb as destination
from tests.support import copy
from tests.support.processes import served

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals or terminals")


@pytest.mark.slow
def test_the_demo_runs_and_runs_again_without_the_users_key(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("HUBSPOT_TOKEN", "the-users-own")
    with served(tmp_path, contacts=1, others=False, portal_id=4242) as last:
        assert last.run("sync", "crmferry-demo.duckdb", "--tables", "contacts")[0] == 0
    code, out, _ = cli("demo")
    assert code == 0
    for expected in ("Closed Won", "archived", "No differences", "3 records restored", "HUBSPOT_TOKEN"):
        assert expected in out
    assert os.environ["HUBSPOT_TOKEN"] == "the-users-own"


def test_the_demo_leaves_another_file_of_its_name_alone(cli, tmp_path):
    duckdb.connect("crmferry-demo.duckdb").execute("CREATE TABLE mine AS SELECT 1").close()
    before = (tmp_path / "crmferry-demo.duckdb").read_bytes()
    assert cli("demo")[0] == 2
    assert (tmp_path / "crmferry-demo.duckdb").read_bytes() == before


@pytest.mark.slow
@posix
def test_a_load_survives_every_way_of_being_stopped(tmp_path):
    with served(tmp_path, contacts=6000, others=False, latency=0.1, contact_properties=41) as hub:
        held = []
        for stop, code in ((signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)):
            process = hub.start("sync", "--tables", "contacts", "--connections", "2")
            hub.wait_for_calls(hub.sandbox.call_count + 12, process)
            process.send_signal(stop)
            _, err = process.communicate()
            assert (process.returncode, "Traceback" in err) == (code, False)
            held.append(len(copy.ids(hub, "contacts")))
        assert 0 < held[0] < held[1] <= held[2] < 6000
        assert hub.run("sync", "--tables", "contacts", "--mode", "initial")[0] == 0
        copy.assert_records_exact(hub, "contacts")


@posix
def test_polling_stops_cleanly_on_sigterm(tmp_path):
    with served(tmp_path, contacts=5, others=False) as hub:
        process = hub.start("sync", "--every", "--tables", "contacts", "--json")
        assert '"rows":5' in process.stdout.readline()
        process.terminate()
        process.communicate()
        assert process.returncode == 143


@pytest.mark.slow
@posix
def test_a_terminal_gets_progress_bars(tmp_path):
    with served(tmp_path, contacts=2500, others=False, latency=0.1) as hub:
        code, shown = hub.on_terminal("sync", "--tables", "contacts", "--connections", "3")
    assert (code, "━" in shown, "/s" in shown, "2,500" in shown) == (0, True, True, True)


def test_a_locked_file_gets_a_wait_and_then_a_message(make_world, monkeypatch):
    world = make_world(contacts=1, others=False)
    monkeypatch.setattr(destination, "LOCK_WAIT_SECONDS", 0.3)
    holder = "import duckdb, sys; db = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    command = [sys.executable, "-c", holder, world.destination]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(crmferry.DestinationError, match="locked by another program"):
            world.sync(tables="contacts")
        other.communicate(b"\n")
    with duckdb.connect(world.destination), pytest.raises(crmferry.DestinationError, match="locked"):
        world.sync(tables="contacts")
    assert world.sync(tables="contacts").tables["contacts"].rows == 1


def test_the_file_is_in_the_format_of_duckdb_1_4(make_world):
    world = make_world(contacts=1, others=False)
    world.sync(tables="contacts")
    world.sync(tables="contacts")
    query = "SELECT tags['storage_version'] FROM duckdb_databases() WHERE database_name = 'copy'"
    assert copy.sql(world, query) == [("v1.4.0+",)]


def test_sync_works_inside_a_running_event_loop(make_world, tmp_path):
    make_world(contacts=3, others=False)

    async def notebook():
        return crmferry.sync(tmp_path / "new folder" / "it's.duckdb", tables=["contacts"])

    assert asyncio.run(notebook()).tables["contacts"].rows == 3
