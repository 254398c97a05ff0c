import json
import shutil
import time
from pathlib import Path

import pytest

import crmferry
from tests.support.places import Events
from tests.support.processes import served
from tests.support.world import DAY


@pytest.fixture
def place(make_world, request):
    world = make_world(contacts=20, counts={"deals": 5}, others=False)
    place = Events(world, request)
    world.account.create("contacts", {"email": "private@example.com"})
    world.sync(tables="contacts,deal*")
    return place


def test_events_have_the_documented_shape_and_a_run_with_no_change_writes_nothing(place):
    world, before = place.world, place.events()
    assert [event["op"] for event in before if event["table"] == "deals"] == ["schema"] + ["upsert"] * 5
    world.wait(2 * DAY)
    world.sync(tables="contacts,deal*")
    assert place.events() == before

    deal, *_ = min(world.account.links("deals"))
    world.account.archive("deals", deal)
    world.sync(tables="contacts,deal*")
    record, link, *_ = place.events()[len(before) :]
    assert record == {
        "op": "delete",
        "table": "deals",
        "key": {"id": deal},
        "record": None,
        "at": record["at"],
        "reason": "archived",
        "merged_into": None,
    }
    assert list(link["key"]) == ["from_id", "to_table", "to_id", "category", "type_id"]


def test_the_ledger_keeps_no_values(place):
    for file in (place.world.folder / "home").rglob("*"):
        assert file.is_dir() or b"private@" not in file.read_bytes()


def test_a_lost_ledger_resets_and_a_half_line_is_dropped(place):
    world = place.world
    world.account.erase("contacts", world.account.ids("contacts")[0])
    shutil.rmtree(world.folder / "home")
    with Path(world.destination).open("a") as file:
        file.write('{"op":"upsert","tab')
    world.sync(tables="contacts")
    assert [event["table"] for event in place.events() if event["op"] == "reset"] == ["contacts"]
    place.assert_records_exact("contacts")


def test_an_emptied_file_goes_on_and_a_deleted_one_begins_again(place):
    world, file = place.world, Path(place.world.destination)
    file.write_text("")
    world.account.create("contacts", {})
    world.sync(tables="contacts")
    assert len(place.events()) == 1
    file.unlink()
    world.sync(tables="contacts")
    place.assert_records_exact("contacts")

    file.write_text('{"mine": 1}\n')
    with pytest.raises(crmferry.UsageError, match="other than change events"):
        world.sync(tables="contacts")


def test_a_file_that_is_moved_away_takes_no_exclusion_with_it(place):
    world, file = place.world, Path(place.world.destination)
    world.sync(tables="contacts", exclude_columns="contacts.email")
    file.unlink()
    world.sync(tables="contacts")
    records = [event["record"] for event in place.events() if event["op"] == "upsert"]
    assert len(records) == len(world.account.ids("contacts"))
    assert not any("email" in record for record in records)


@pytest.mark.integration
def test_a_slow_reader_slows_the_sync_and_a_closed_pipe_loses_nothing(tmp_path):
    with served(tmp_path, contacts=20_000, others=False, contact_properties=400) as hub:
        process = hub.start("sync", "-", "--tables", "contacts", "--connections", "2")
        hub.wait_for_calls(8, process)
        calls = 0
        while calls < (calls := hub.sandbox.call_count):
            time.sleep(1)
        process.stdout.close()
        assert ("reader of the events has gone" in process.stderr.read(), process.wait()) == (True, 1)
        assert sum(call.records for call in hub.sandbox.calls) < 18_000
        code, out, _ = hub.run("sync", "-", "--tables", "contacts", "--mode", "initial")
    sent = {
        json.loads(line[: line.index(',"record"')] + "}")["key"]["id"]
        for line in out.splitlines()
        if '"upsert"' in line[:20]
    }
    assert (code, sorted(sent)) == (0, hub.account.ids("contacts"))
