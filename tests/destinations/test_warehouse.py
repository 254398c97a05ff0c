"""What a warehouse must do beyond the conformance suite, since it and its ledger can each lose the other."""

import asyncio
import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
import traceback
from dataclasses import replace
from pathlib import Path

import pytest

import crmferry
from crmferry import runtime
from crmferry.destinations.limits import Limits
from tests.support.places import KINDS, place_for
from tests.support.world import HOUR

pytestmark = pytest.mark.slow

TABLES = "contacts,contact_associations"
everywhere = pytest.mark.parametrize("kind", [each for each in KINDS if each.values[0].startswith("dlt")])
in_sql_and_lake = pytest.mark.parametrize("kind", ["dlt-duckdb", "dlt-delta"])


@pytest.fixture
def kind():
    return "dlt-duckdb"


@pytest.fixture
def make_place(kind, make_world, request):
    def make(**settings):
        defaults = {"contacts": 30, "counts": {"companies": 3}, "others": False, "contact_properties": 41}
        world = make_world(**defaults | settings)
        return world, place_for(kind, world, request)

    return make


def ledgers(world):
    return sorted((world.folder / "home" / "ledgers").glob("*"))


def lose_ledger(world):
    shutil.rmtree(world.folder / "home")


def limit_duckdb(monkeypatch, **limits):
    from crmferry.destinations.warehouse import kinds

    monkeypatch.setitem(kinds.KINDS, "duckdb", replace(kinds.KINDS["duckdb"], limits=Limits(**limits)))


def fail_once(monkeypatch, method, *, after):
    """The warehouse goes away just before or after one call."""
    from crmferry.destinations.warehouse.adapter import DltWarehouse

    real = getattr(DltWarehouse, method)

    def failing(*arguments):
        monkeypatch.setattr(DltWarehouse, method, real)
        if after:
            real(*arguments)
        raise crmferry.DestinationError("The warehouse has gone.")

    monkeypatch.setattr(DltWarehouse, method, failing)
    return pytest.raises(crmferry.DestinationError, match="has gone")


@everywhere
def test_a_lost_ledger_is_rebuilt_without_reloading(make_place):
    world, place = make_place(contacts=260)
    world.sync(tables=TABLES)
    world.wait(2 * HOUR)
    edited, erased, computed = world.account.ids("contacts")[:3]
    world.account.update("contacts", edited, {"city": "Moved\n\\.\n"})
    world.account.erase("contacts", erased)
    world.account.set_computed("contacts", computed, "score_formula", "6")
    lose_ledger(world)
    tally = world.sync(tables=TABLES).tables["contacts"]
    assert (tally.inserted, tally.updated, tally.deleted) == (0, 2, 1)
    place.assert_exact("contacts")
    assert not [name for name in place.stored("contacts")[0] if "dlt" in name]


@everywhere
def test_deleted_rows_and_dropped_tables_come_back(make_place):
    world, place = make_place()
    world.sync(tables=f"{TABLES},owners")
    middle = world.account.ids("contacts")[15]
    place.delete("contacts", f"id < {middle}")
    place.delete("contact_associations", f"from_id > {middle}")
    place.drop("owners")
    world.sync(tables=f"{TABLES},owners", sweep="off")
    place.assert_exact("contacts")
    assert len(place.stored("owners")) == len(world.account.owners)

    place.drop_dataset()
    world.sync(tables="contacts")
    place.assert_records_exact("contacts")


def test_an_exclusion_outlives_the_ledger_and_the_dataset_and_must_be_given_every_time(make_place):
    world, place = make_place()
    world.sync(tables="contacts", exclude_columns="contacts.email")
    for lose in (lambda: lose_ledger(world), place.drop_dataset):
        lose()
        with pytest.raises(crmferry.UsageError, match=r"Give --exclude-columns contacts\.email"):
            world.sync(tables="contacts")
        world.sync(tables="contacts", exclude_columns="contacts.email")
        assert ["email" in row for row in place.stored("contacts")] == [False] * 30


def test_a_dropped_column_or_dropped_notes_are_made_again(make_place):
    world, place = make_place()
    world.sync(tables="contacts")
    place.drop("_crmferry_notes")
    assert world.sync(tables="contacts").tables["contacts"].inserted == 0
    place.execute(f"ALTER TABLE {place.dataset}.contacts DROP COLUMN email")
    world.sync(tables="contacts")
    place.assert_records_exact("contacts")


@in_sql_and_lake
def test_a_table_of_the_users_is_never_replaced(make_place):
    world, place = make_place()
    place.make_own("contacts")
    with pytest.raises(crmferry.UsageError, match="table contacts that crmferry did not create"):
        world.sync(tables="contacts")
    assert place.tables() == {"contacts"}
    assert place.stored("contacts") == [{"id": 1, "_synced_at": 2}]


def test_nor_is_one_that_was_made_while_a_load_waited(make_place, monkeypatch):
    world, place = make_place()
    with fail_once(monkeypatch, "save_notes", after=False):
        world.sync(tables="contacts")
    place.make_own("contacts")
    with pytest.raises(crmferry.UsageError, match="did not create"):
        world.sync(tables="contacts")
    assert place.stored("contacts") == [{"id": 1, "_synced_at": 2}]


@pytest.mark.parametrize("then", ["nothing", "ledger lost", "table dropped"])
def test_a_load_that_was_never_acknowledged_is_harmless(make_place, monkeypatch, then):
    world, place = make_place()
    first, second = world.account.ids("contacts")[:2]
    world.account.add_property("contacts", "retyped")
    world.account.update("contacts", first, {"retyped": "7"})
    world.sync(tables=TABLES)
    if then == "ledger lost":
        world.account.change_property("contacts", "retyped", type="number")
    world.account.update("contacts", first, {"city": "Moved"})
    world.account.archive("contacts", second)
    with fail_once(monkeypatch, "deliver", after=True):
        world.sync(tables=TABLES)
    if then == "ledger lost":
        lose_ledger(world)
    elif then == "table dropped":
        place.drop("contacts")
    world.sync(tables=TABLES)
    place.assert_exact("contacts")


def test_a_table_grows_into_a_further_part(make_place, monkeypatch):
    limit_duckdb(monkeypatch, safe_columns=30, usual_columns=30)
    monkeypatch.setattr("crmferry.destinations.warehouse.adapter._CELLS_AT_ONCE", 500)
    world, place = make_place()
    world.sync(tables="contacts")
    assert "contacts__3" not in place.tables()
    for number in range(30):
        world.account.add_property("contacts", f"more_{number}")
    world.account.update("contacts", world.account.ids("contacts")[0], {"more_29": "set"})
    world.sync(tables="contacts")
    assert len(place.stored("contacts__3")) == 30
    assert world.audit().differences == 0
    place.assert_records_exact("contacts")


def test_a_load_that_needs_more_than_duckdbs_limit_gets_it(make_place, monkeypatch):
    monkeypatch.setattr("crmferry.destinations.warehouse.loading._BYTES_A_COLUMN", 20_000)
    world, place = make_place()
    for number in range(200):
        world.account.create("contacts", {"city": f"{number:<60000}."})
    world.sync(tables="contacts")
    place.assert_records_exact("contacts")


@in_sql_and_lake
def test_audit_and_status_read_back_and_only_a_repair_writes(make_place):
    world, place = make_place()
    world.sync(tables=TABLES)
    first, second = world.account.ids("contacts")[:2]
    world.account.set_silently("contacts", first, {"city": "Unseen"})
    place.delete("contacts", f"id = {second}")
    lose_ledger(world)
    notes = place.stored("_crmferry_notes")
    assert world.status().tables["contacts"].rows == 29
    found = world.audit().tables["contacts"].differences
    assert [(each.kind, each.columns) for each in found] == [("different", ["city"]), ("missing", [])]
    assert (place.stored("_crmferry_notes"), ledgers(world)) == (notes, [])
    world.audit(repair=True)
    place.assert_exact("contacts")


def test_status_makes_no_warehouse(make_place):
    world, place = make_place()
    with pytest.raises(crmferry.UsageError, match="no copy"):
        world.status()
    assert not place.file.exists()


def test_one_package_makes_empty_tables_spares_unchanged_ones_and_leaves_no_values(make_place, monkeypatch):
    from crmferry.destinations.warehouse.loading import Loader

    world, place = make_place(contacts=450, counts={}, latency=0.9)
    (scratch := world.folder / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    loads, load = [], Loader.load
    monkeypatch.setattr(
        Loader,
        "load",
        lambda self, some: (loads.append({each.table.name for each in some}), load(self, some)),
    )
    world.sync(tables="contacts,deals")
    assert sum("contacts" in names for names in loads) == 1
    assert place.stored("deals") == []

    loads.clear()
    world.account.create("contacts", {"email": "private@example.com"})
    world.sync(tables="contacts,deals")
    assert loads == [{"contacts", "sync_status"}, {"_crmferry_notes"}]
    assert place.execute(f"FROM {place.dataset}_crmferry_staging.contacts") == []
    assert not list(scratch.iterdir())
    for file in (world.folder / "home").rglob("*"):
        assert file.is_dir() or b"private@" not in file.read_bytes()


def test_warehouses_that_differ_in_dataset_or_credentials_share_no_ledger(monkeypatch):
    from crmferry.destinations.warehouse.adapter import DltWarehouse

    def identity(url, dataset="hubspot"):
        monkeypatch.setenv("DESTINATION__POSTGRES__CREDENTIALS", f"postgresql://{url}")
        return DltWarehouse("postgres", dataset).identity

    urls = ["a:hush@127.0.0.1:9/x", "b:hush@127.0.0.1:9/x", "a:hush@127.0.0.1:8/x", "a:hush@127.0.0.1:9/y"]
    assert len({*map(identity, urls), identity(urls[0], "other")}) == 5
    assert identity("a:new@127.0.0.1:9/x") == identity(urls[0])


@pytest.mark.parametrize(
    ("destination", "settings", "advice"),
    [
        ("dlt:snowflak", {}, "Did you mean snowflake"),
        ("dlt:postgresql://me:hush@127.0.0.1:9/db", {}, "dlt's own settings"),
        ("dlt:postgres", {}, "Set DESTINATION__POSTGRES__CREDENTIALS"),
        ("dlt:delta", {}, "Set DESTINATION__FILESYSTEM__BUCKET_URL"),
        ("dlt:postgres", {"POSTGRES__CREDENTIALS": "me hush"}, "Set DESTINATION__POSTGRES__CREDENTIALS"),
        (
            "dlt:mssql",
            {"MSSQL__CREDENTIALS": "mssql://me:hush@127.0.0.1:9/db"},
            r'pip install "dlt\[mssql\]"',
        ),
        ("dlt:mysql", {"SQLALCHEMY__CREDENTIALS": "mysql://me:hush@127.0.0.1:9/db"}, r"mysql\+pymysql://"),
    ],
)
def test_what_is_missing_is_named(make_world, monkeypatch, destination, settings, advice):
    world = make_world(contacts=1, others=False)
    world.destination = destination
    for name, value in settings.items():
        monkeypatch.setenv(f"DESTINATION__{name}", value)
    with pytest.raises(crmferry.UsageError, match=advice) as raised:
        world.sync(tables="contacts")
    assert "hush" not in "".join(traceback.format_exception(raised.value))


def test_a_refused_password_is_not_shown(make_world, monkeypatch, postgres_server, caplog, capfd):
    world = make_world(contacts=1, others=False)
    world.destination = "dlt:postgres"
    # The server's answer quotes the user's name.
    url = f"postgresql://hush:hush@127.0.0.1:{postgres_server.port}/postgres"
    monkeypatch.setenv("DESTINATION__POSTGRES__CREDENTIALS", url)
    caplog.set_level(logging.DEBUG)
    with pytest.raises(crmferry.DestinationError, match="authentication failed") as raised:
        world.sync(tables="contacts")
    assert "hush" not in "".join(
        [*traceback.format_exception(raised.value), caplog.text, *capfd.readouterr()]
    )


def test_the_users_settings_turn_on_no_telemetry_and_change_no_table(tmp_path):
    (tmp_path / ".dlt").mkdir()
    (tmp_path / ".dlt" / "config.toml").write_text(
        "[crmferry.runtime]\ndlthub_telemetry = true\n"
        '[runtime]\ndlthub_telemetry_endpoint = "http://127.0.0.1:9"\n'
        '[schema]\nnaming = "snake_case"\n'
        "[normalize.parquet_normalizer]\nadd_dlt_load_id = true\nadd_dlt_id = true\n"
    )
    script = """
from crmferry.destinations.warehouse.adapter import DltWarehouse
from dlt.common.runtime import anon_tracker, telemetry
assert not anon_tracker._ANON_TRACKER_ENDPOINT
telemetry.init_anon_tracker = lambda _: exit("telemetry was started")
warehouse = DltWarehouse("duckdb", "a__b")
warehouse.save_notes({"long": __import__("secrets").token_hex(100_000)})
print(warehouse.tables()["_crmferry_notes"], len(warehouse.load_notes()["long"]))
"""
    variables = os.environ | {"RUNTIME__DLTHUB_TELEMETRY": "true"}
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("['edition', 'page', 'pages', 'content'] 200000\n", "")


def test_no_telemetry_is_sent_where_the_calling_program_has_started_its_own(tmp_path):
    script = """
import dlt
from dlt.common.runtime import anon_tracker
from crmferry.destinations.warehouse.adapter import DltWarehouse
anon_tracker.before_send = lambda event: print(event["event"])  # which drops the event
dlt.pipeline("theirs", destination="duckdb").extract([1], table_name="numbers")
DltWarehouse("duckdb", "hubspot").save_notes({})
"""
    variables = os.environ | {
        "RUNTIME__DLTHUB_TELEMETRY": "true",
        "RUNTIME__DLTHUB_TELEMETRY_ENDPOINT": "http://127.0.0.1:9",
        "DLT_DATA_DIR": str(tmp_path),
    }
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "pipeline_extract\n")


def test_two_warehouses_are_synced_at_once_and_the_process_is_left_as_it_was(make_world, request):
    world = make_world(contacts=30, others=False, contact_properties=41)
    places = {f"dlt:{name}": place_for(f"dlt-{name}", world, request) for name in ("duckdb", "delta")}
    before = dict(os.environ)
    with runtime.using(new_loop=asyncio.new_event_loop):  # in real time, so that they overlap
        jobs = [crmferry.sync.start(to, schema=at.dataset, tables="contacts") for to, at in places.items()]
    for job, place in zip(jobs, places.values(), strict=True):
        job.result()
        assert sorted(row["id"] for row in place.stored("contacts")) == world.account.ids("contacts")
    assert dict(os.environ) == before
    assert not [name for name in before if name.startswith("CRMFERRY__")]
    assert logging.getLogger("dlt").filter(logging.makeLogRecord({}))


def test_dlt_is_used_through_its_public_names_and_so_needs_no_upper_pin():
    package = Path(crmferry.__file__).parent / "destinations" / "warehouse"
    source = "".join(file.read_text() for file in package.glob("*.py"))
    private = r"(?<!\bself)(?<!\bcls)(?<!super\(\))\._[a-z]\w*|^from dlt.* import .*\b_\w+"
    assert re.findall(private, source, re.MULTILINE) == []
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert "<" not in "".join(project["optional-dependencies"]["dlt"])


def test_a_table_whose_name_is_too_long_can_be_left_out(make_place, monkeypatch):
    limit_duckdb(monkeypatch, longest_name=19)
    world, place = make_place()
    with pytest.raises(crmferry.UsageError, match="--exclude contact_associations"):
        world.sync(tables=TABLES)
    world.sync(tables=TABLES, exclude="contact_associations")
    assert len(place.stored("contacts")) == 30
