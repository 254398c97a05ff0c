"""Lost answers, crashes, two pushes at once, and undo."""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import crmferry
from crmferry.sandbox import Fault
from tests.support.processes import served
from tests.support.pushing import ANSWERS, STAMP, counts, people, write_csv
from tests.support.world import World


def notes(count, linked=False):
    rows = [{"hs_timestamp": STAMP, "hs_note_body": f"Note {n % 3}"} for n in range(count)]
    return [row | {"who": f"p{n % 4}@example.com"} for n, row in enumerate(rows)] if linked else rows


@pytest.mark.slow
@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("fault", ["503_after_write", "lost_answer", "503", "hang"])
def test_notes_whose_answer_is_lost_are_neither_doubled_nor_missing(any_world, fault, linked):
    world = any_world
    for row in people(4):
        world.account.create("contacts", row)
    world.account.create("notes", {"hs_timestamp": STAMP, "hs_note_body": "Note 0"})  # somebody else's twin
    world.wait(60)
    world.sandbox.index_lag = 300
    world.sandbox.inject(Fault(fault, path="/batch/create"))
    options = {"mode": "insert", "link": ["contacts.email=who"] * linked}

    first = world.push("notes", notes(12, linked), **options)
    shown_by_links = linked and fault in ("503_after_write", "lost_answer")
    assert counts(first) == {"created" if shown_by_links else "unconfirmed": 12}
    if not shown_by_links:
        assert counts(world.push("notes", notes(12, linked), **options)) == {"unconfirmed": 12}
        world.wait(15 * 60)
        last = world.push("notes", notes(12, linked), **options)
        assert (counts(last), last.run) == ({"created": 12}, first.run)
    assert len(world.account.ids("notes")) == 13
    assert len(world.account.links("notes")) == 12 * linked
    assert world.undo().archived == 12


def test_undo_puts_everything_back_and_last_then_means_the_run_before(any_world):
    world = any_world
    values = {"email": "p0@example.com", "city": "Old", "lifecyclestage": "lead"}
    known = world.account.create("contacts", values)
    world.push("contacts", people(3, phone="1", lifecyclestage="customer"))
    second = world.push("contacts", people(1, phone="2"))
    world.push("contacts", people(1, phone="2"))
    with pytest.raises(crmferry.UsageError, match="--yes"):
        world.undo(yes=False)
    assert (world.undo(dry_run=True).restored, world.value("contacts", known, "phone")) == (1, "2")

    assert world.undo().run == second.run
    undone = world.undo()
    assert (undone.restored, undone.archived, undone.needs_attention) == (1, 2, False)
    assert world.account.ids("contacts") == [known]
    assert {name: world.value("contacts", known, name) for name in [*values, "phone"]} == values | {
        "phone": None
    }
    for run, message in (("last", "left to undo"), (second.run, "already undone"), ("nonsense", "no run")):
        with pytest.raises(crmferry.UsageError, match=message):
            world.undo(run)


@pytest.mark.parametrize("keeps_id", [False, True])
def test_undo_leaves_later_edits_and_merged_customers_alone(any_world, keeps_id):
    world = any_world
    world.sandbox.switches.merge_keeps_primary_id = keeps_id
    customer, known = (
        world.account.create("contacts", {"email": email, "city": "Old"})
        for email in ("real@example.com", "p0@example.com")
    )
    _, edited, loser, primary = (each.id for each in world.push("contacts", people(4, phone="1")).examples)
    world.account.update("contacts", known, {"city": "Theirs"})
    world.account.update("contacts", edited, {"city": "Theirs"})
    survivors = [
        world.account.merge("contacts", customer, loser),
        world.account.merge("contacts", primary, world.account.create("contacts", {})),
    ]
    summary = world.undo()
    assert {each.id for each in summary.left_alone} == {known, edited, loser, primary}
    assert world.account.ids("contacts") == sorted([known, edited, *survivors])
    assert (world.value("contacts", known, "city"), world.value("contacts", known, "phone")) == (
        "Theirs",
        None,
    )


def test_undo_says_what_it_cannot_take_back(world):
    world.account.create("contacts", {"email": "p0@example.com"})
    world.sandbox.inject(Fault("lost_answer", path="upsert"))
    world.wait(60)
    assert counts(world.push("contacts", people(3), compare=False)) == {"updated": 1, "created": 2}
    summary = world.undo()
    assert (summary.archived, "--no-compare" in summary.irreversible[0]) == (2, True)
    world.push("contacts", people(1), mode="archive", yes=True)
    assert "recycle bin" in world.undo().irreversible[0]


def contents(world):
    account, names = (
        world.account,
        {"contacts": ("email", "city"), "notes": ("hs_note_body",), "companies": ("domain", "city")},
    )
    return {
        (kind, id_): [record.properties[name] or None for name in names[kind]]
        for kind in names
        for id_, record in account.records(kind).items()
    }, {kind: account.links(kind) for kind in names}


TROUBLE = st.tuples(
    st.none() | st.sampled_from(["lost_answer", "503_after_write", "503", "drops_row", "cut_off", "429"]),
    st.sampled_from(["/batch/create", "/batch/update", "/associations/"]),
    st.none() | st.integers(1, 14),
    st.integers(0, 12),
)


@pytest.mark.slow
@settings(max_examples=40 if settings.get_current_profile_name() == "quick" else 1500)
@given(
    st.sampled_from(["contacts", "notes", "linked notes", "companies"]),
    st.sampled_from(list(ANSWERS.values())),
    st.sampled_from([0, 3, 400]),
    st.lists(TROUBLE, min_size=1, max_size=3),
)
def test_whatever_goes_wrong_each_row_is_applied_once_and_undo_returns_to_the_start(
    job, switches, lag, troubles
):
    with (
        tempfile.TemporaryDirectory() as folder,
        World(Path(folder), switches, contacts=0, others=False).active() as world,
    ):
        for row in people(8, city="Old"):
            world.account.create("contacts", row)
        for n in range(3):
            world.account.create("companies", {"domain": f"d{n}.example", "city": "Old"})
        world.wait(60)
        world.sandbox.index_lag, start = lag, contents(world)
        name, rows, options = {
            "contacts": ("contacts", people(110, firm="d0.example"), {"link": "companies.domain=firm"}),
            "notes": ("notes", notes(110), {"mode": "insert"}),
            "linked notes": (
                "notes",
                notes(110, linked=True),
                {"mode": "insert", "link": "contacts.email=who"},
            ),
            "companies": (
                "companies",
                [{"domain": f"d{n}.example", "city": "New"} for n in range(110)],
                {"key": "domain"},
            ),
        }[job]

        for fault, path, dies_at_call, steps_later in troubles:
            if fault:
                world.sandbox.inject(Fault(fault, path=path))
            if dies_at_call:
                world.after_calls(dies_at_call, lambda steps=steps_later: world.loop.kill_in(steps))
            with world.cut_short(), contextlib.suppress(crmferry.UnavailableError):
                world.push(name, rows, **options)
            world.sandbox.before_call = None
            world.sandbox.clear_faults()
        world.wait(15 * 60)
        assert not world.push(name, rows, **options).needs_attention

        column = "hs_note_body" if name == "notes" else "city"
        assert world.values(name, column) == sorted(row[column] for row in rows)
        assert len({link[:3] for link in world.account.links(name)}) == 110 * ("link" in options)
        assert not world.undo().needs_attention
        with contextlib.suppress(crmferry.UsageError):
            assert not world.undo()  # there is no second run to undo
        assert contents(world) == start


@pytest.mark.slow
def test_two_pushes_at_once_cannot_double_a_record(tmp_path):
    write_csv("notes.csv", notes(30))
    with served(tmp_path, contacts=0, others=False, latency=0.1) as hub:
        processes = [hub.start("push", "notes", "notes.csv", "--mode", "insert") for _ in range(2)]
        outputs = [process.communicate()[0] for process in processes]
        assert len(hub.account.ids("notes")) == 30
    assert sorted("30 created" in output for output in outputs) == [False, True]


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a POSIX terminal")
def test_a_terminal_is_shown_the_plan_and_asked(tmp_path):
    write_csv("in.csv", people(2))
    with served(tmp_path, contacts=0, others=False) as hub:
        code, shown = hub.on_terminal("push", "contacts", "in.csv", typed="\n")
        assert (code, "2 created" in shown, "Go ahead?" in shown, hub.account.ids("contacts")) == (
            2,
            True,
            True,
            [],
        )
        assert hub.on_terminal("push", "contacts", "in.csv", typed="y\n")[0] == 0
        assert len(hub.account.ids("contacts")) == 2


def test_undo_spares_a_record_that_someone_else_made_or_has_worked_on(world):
    world.sandbox.inject(Fault("hang", path="/batch/create"))
    world.after_calls(0, world.kill, path="/batch/create")
    with world.cut_short():
        world.push("contacts", people(1))
    world.sandbox.clear_faults()
    world.wait(7)
    theirs = world.account.create("contacts", people(1, phone="1")[0])
    assert (world.undo().archived, world.account.ids("contacts")) == (0, [theirs])

    _, edited, linked, idle = (each.id for each in world.push("contacts", people(4, jobtitle="New")).examples)
    world.account.update("contacts", edited, {"phone": "2"})
    world.account.link("contacts", linked, "deals", world.account.create("deals", {}))
    assert {each.id for each in world.undo().left_alone} == {edited, linked}
    assert idle not in world.account.ids("contacts")


def test_an_undo_that_dies_between_clearing_and_setting_a_stage_can_be_finished(world):
    id_ = world.account.create("contacts", people(1, lifecyclestage="lead")[0])
    world.push("contacts", people(1, lifecyclestage="customer"))
    world.sandbox.inject(Fault("hang", path="/batch/update", after=2))
    world.after_calls(2, world.kill, path="/batch/update")
    with world.cut_short():
        world.undo()
    assert world.value("contacts", id_, "lifecyclestage") is None
    world.sandbox.clear_faults()
    assert (world.undo().needs_attention, world.value("contacts", id_, "lifecyclestage")) == (False, "lead")


def test_a_resumed_push_does_not_write_a_finished_row_again(world):
    world.after_calls(1, world.kill, path="/batch/create")
    with world.cut_short():
        world.push("contacts", people(200), connections=1)
    first = world.account.ids("contacts")[0]
    world.account.update("contacts", first, {"city": "A colleague's"})
    assert counts(world.push("contacts", people(200))) == {"created": 200}
    assert world.value("contacts", first, "city") == "A colleague's"


def test_a_push_that_is_stopped_and_given_another_date_format_mends_its_rows(world):
    rows = people(200, date_of_birth="03/04/1990")
    world.after_calls(1, world.kill, path="/batch/create")
    with world.cut_short():
        world.push("contacts", rows, date_format="MM/DD/YYYY", connections=1)
    world.push("contacts", rows, date_format="DD/MM/YYYY")
    assert world.values("contacts", "date_of_birth") == ["1990-04-03"] * 200
