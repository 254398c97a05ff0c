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


@pytest.mark.parametrize("call", range(3))
def test_every_cell_is_restored_after_a_move_backward_that_was_killed_and_resumed(world, call):
    world.account.create("contacts", people(1, lifecyclestage="customer")[0])
    rows = people(1, lifecyclestage="lead", city="New")
    world.sandbox.inject(Fault("lost_answer", path="/batch/update", after=call))
    world.after_calls(call, world.kill, "/batch/update")
    with world.cut_short():
        world.push("contacts", rows, allow_backward=True)
    assert world.push("contacts", rows, allow_backward=True).updated == 1
    assert not world.undo().needs_attention
    assert [world.values("contacts", name) for name in ("city", "lifecyclestage")] == [
        ["City 0"],
        ["customer"],
    ]


def test_a_link_that_someone_has_made_the_primary_one_stays(world):
    id_ = world.account.create("contacts", people(1)[0])
    old, new = (world.account.create("companies", {}) for _ in range(2))
    world.account.link("contacts", id_, "companies", old, primary=True)
    world.push("contacts", people(1, firm=new), link="companies.id=firm")
    world.account.link("contacts", id_, "companies", new, primary=True)
    assert "Primary" in world.undo().left_alone[0].reason
    assert {link[2] for link in world.account.links("contacts")} == {old, new}


@pytest.mark.parametrize(("email", "archived"), [("ada@acme.example", 1), ("ada@example.com", 0)])
def test_a_created_company_stays_if_it_has_a_contact_that_hubspot_would_not_have_linked(
    world, email, archived
):
    [company] = world.push("companies", [{"domain": "acme.example"}], key="domain").examples
    world.account.link(
        "contacts", world.account.create("contacts", {"email": email}), "companies", company.id
    )
    assert world.undo().archived == archived


@pytest.mark.parametrize("ours_wins", [True, False])
def test_an_update_is_followed_into_a_merge_only_if_its_record_won(world, ours_wins):
    ours, other = (world.account.create("contacts", row) for row in people(2))
    world.push("contacts", people(1, city="City 1"))
    world.account.merge("contacts", *((ours, other) if ours_wins else (other, ours)))
    assert world.undo().needs_attention != ours_wins
    assert world.values("contacts", "city") == ["City 0" if ours_wins else "City 1"]


def test_a_record_that_is_edited_in_the_moment_of_its_creation_is_left_alone(world):
    [created] = world.push("contacts", people(1)).examples
    [(_, born)] = world.account.history("contacts", created.id, "city")
    world.account.update("contacts", created.id, {"city": "Theirs"}, at=born)
    assert (world.undo().archived, world.values("contacts", "city")) == (0, ["Theirs"])
