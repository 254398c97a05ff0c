"""An undo takes back what it can, and what it leaves can be undone later."""

import pytest

import crmferry
from crmferry.sandbox import Fault
from tests.support.pushing import STAMP, people


def state(cli, run):
    [line] = (line for line in cli("runs")[1].splitlines() if run in line)
    return next((each for each in ("partly undone", "undone") if each in line), None)


def test_two_pushes_to_one_cell_can_be_undone_in_any_order(world, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")
    world.account.create("contacts", people(1)[0])
    first, second = (world.push("contacts", people(1, city=city)).run for city in ("First", "Second"))
    summary = world.undo(first)
    assert (summary.restored, second in summary.left_alone[0].reason) == (0, True)
    assert (state(cli, first), state(cli, second)) == ("partly undone", None)
    assert [world.undo(run).restored for run in (second, first)] == [1, 1]
    assert (world.values("contacts", "city"), state(cli, first)) == (["City 0"], "undone")


def test_a_cell_that_hubspot_refuses_costs_only_itself_and_can_be_undone_later(any_world):
    world = any_world
    world.account.add_property("contacts", "plan", "enumeration", options=["basic", "gold"])
    ids = [world.account.create("contacts", row) for row in people(3, plan="basic", phone="1")]
    world.push("contacts", people(3, plan="gold", phone="2", city="New"))
    world.account.change_property("contacts", "plan", options=["gold"])
    summary = world.undo()
    assert (summary.restored, sorted(each.id for each in summary.left_alone)) == (3, ids)
    assert [world.values("contacts", name) for name in ("plan", "phone")] == [["gold"] * 3, ["1"] * 3]

    world.account.change_property("contacts", "plan", options=["basic", "gold"])
    world.account.update("contacts", ids[0], {"phone": "2"})  # a restored cell is not ours any more
    assert not world.undo().needs_attention
    assert [world.values("contacts", name) for name in ("plan", "phone")] == [["basic"] * 3, ["1", "1", "2"]]


def test_a_property_that_is_gone_costs_only_its_cell(world):
    world.account.add_property("contacts", "motto")
    world.account.create("contacts", people(1, motto="Onward")[0])
    world.push("contacts", people(1, motto="Back", city="New"))
    world.account.remove_property("contacts", "motto")
    assert "Onward" in world.undo().left_alone[0].reason
    assert world.values("contacts", "city") == ["City 0"]


@pytest.mark.parametrize(
    ("table", "row", "edit"),
    [
        ("contacts", {"email": "a@example.com", "lastname": "MCDONALD"}, {"lastname": "McDonald"}),
        ("contacts", {"email": "a@example.com", "phone": "555 0100"}, {"phone": "555-0100"}),
        ("notes", {"hs_timestamp": STAMP, "hs_note_body": "Hi"}, {"hs_note_body": 'Hi<img src="a.png">'}),
    ],
    ids=["case", "punctuation", "image"],
)
def test_a_created_record_with_the_slightest_edit_is_left_alone_until_that_is_gone(world, table, row, edit):
    world.push(table, [row], mode="insert")
    [id_] = world.account.ids(table)
    world.wait(60)
    world.account.update(table, id_, edit)
    assert ([each.id for each in world.undo().left_alone], world.account.ids(table)) == ([id_], [id_])
    world.account.update(table, id_, row)
    assert (world.undo().archived, world.account.ids(table)) == (1, [])


def test_a_link_that_hubspot_would_not_remove_is_removed_later(world):
    world.account.create("contacts", people(1)[0])
    world.account.create("companies", {"domain": "acme.example"})
    world.push("contacts", people(1, firm="acme.example", city="New"), link="companies.domain=firm")
    world.sandbox.inject(Fault("503", path="/associations/", method="POST", times=None))
    with pytest.raises(crmferry.UnavailableError):
        world.undo()
    assert (world.values("contacts", "city"), crmferry.runs().runs[0].partly_undone) == (["City 0"], True)
    world.sandbox.clear_faults()
    assert (world.undo().unlinked, world.account.links("contacts")) == (1, set())


def test_a_run_that_archived_is_never_called_undone(world):
    world.account.create("contacts", people(1)[0])
    world.push("contacts", people(1), mode="archive", yes=True)
    assert (world.undo().needs_attention, crmferry.runs().runs[0].undone) == (True, False)


def test_a_created_record_is_left_alone_while_a_later_push_hides_an_edit(world):
    first = world.push("contacts", people(1))
    world.account.update("contacts", first.examples[0].id, {"city": "Theirs"})
    second = world.push("contacts", people(1))
    assert second.run in world.undo(first.run).left_alone[0].reason
    assert [world.undo(each.run).needs_attention for each in (second, first)] == [False, True]
    assert world.values("contacts", "city") == ["Theirs"]
