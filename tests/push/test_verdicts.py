"""A row makes at most one record, and what is said of it is true and can be read."""

import os
from pathlib import Path

import pytest

import crmferry
from crmferry.sandbox import Answer, Author, Fault
from tests.support.pushing import STAMP, counts, deal, edit_csv, people, read_csv, write_csv, writes

LATER = 15 * 60
BY_REF = {"source_key": "ref", "new_journal": True}


def deals(count, **more):
    return [deal(f"Deal {n}", ref=n, **more) for n in range(count)]


def rework(world, author):
    for id_ in world.account.ids("deals"):
        world.account.update(
            "deals", id_, {"dealstage": "contractsent", "dealname": "Renamed"}, source=author
        )


@pytest.mark.slow
@pytest.mark.parametrize("lag", [0, 300])
@pytest.mark.parametrize("linked", [False, True])
def test_deals_that_a_workflow_edits_after_a_lost_answer_are_not_doubled(any_world, linked, lag):
    world = any_world
    world.account.create("companies", {"domain": "acme.example"})
    world.sandbox.index_lag = lag
    world.wait(LATER)
    rows = deals(50, **{"firm": "acme.example"} if linked else {})
    options = BY_REF | {"link": ["companies.domain=firm"] * linked}
    world.sandbox.inject(Fault("lost_answer", path="/batch/create"))

    def a_second_later():
        world.loop.call_later(1, rework, world, Author.workflow())

    world.after_calls(0, a_second_later, "/batch/create")
    first = world.push("deals", rows, **options)
    assert counts(first) == {"created" if linked or not lag else "unconfirmed": 50}
    world.wait(LATER)
    world.push("deals", rows, results="results.csv", **options)
    assert sorted(int(row["_id"]) for row in read_csv("results.csv")) == world.account.ids("deals")
    for row in read_csv("results.csv"):
        assert world.account.history("deals", int(row["_id"]), "dealname")[-1][0] == row["dealname"]


def killed_once_made(world, name, rows, path="/batch/create", **options):
    world.sandbox.inject(Fault("lost_answer", path=path))
    world.after_calls(0, lambda: world.loop.call_later(0.06, world.kill), path)
    with world.cut_short():
        world.push(name, rows, **options)
    world.wait(LATER)


def test_deals_that_are_edited_between_a_kill_and_the_rerun_are_not_doubled(any_world):
    world = any_world
    killed_once_made(world, "deals", deals(5), **BY_REF)
    rework(world, Author.person())
    assert counts(world.push("deals", deals(5), **BY_REF)) == {"created": 5}
    assert world.values("deals", "dealname") == ["Renamed"] * 5


def test_a_contact_whose_email_is_changed_between_a_kill_and_the_rerun_is_not_doubled(world):
    killed_once_made(world, "contacts", people(1))
    [id_] = world.account.ids("contacts")
    world.account.update("contacts", id_, {"email": "mended@example.com"})
    world.wait(60)
    assert (counts(world.push("contacts", people(1))), world.account.ids("contacts")) == (
        {"created": 1},
        [id_],
    )


def test_records_that_cannot_be_told_apart_are_named_and_the_user_settles_the_row(world):
    note = {"hs_timestamp": STAMP, "hs_note_body": "Called"}
    world.sandbox.inject(Fault("lost_answer", path="/batch/create"))
    twins = []
    world.after_calls(
        0,
        lambda: twins.append(world.account.create("notes", note, source=Author.integration())),
        "/batch/create",
    )
    for _ in range(2):
        summary = world.push("notes", [note], mode="insert")
        world.wait(LATER)
        [ours] = set(world.account.ids("notes")) - set(twins)
        assert counts(summary) == {"unconfirmed": 1}
        assert all(str(word) in summary.problems[0].message for word in (ours, *twins, "--settle 1=ID"))
    for settle, message in (
        ({1: 999}, "cannot be the one"),
        ({2: ours}, "not unconfirmed"),
        ("1=x", "ROW=ID"),
    ):
        with pytest.raises(crmferry.UsageError, match=message):
            world.push("notes", [note], mode="insert", settle=settle)
    assert counts(world.push("notes", [note], mode="insert", settle={1: ours})) == {"created": 1}
    assert (world.undo().archived, world.account.ids("notes")) == (1, twins)


def test_a_row_that_has_lost_its_id_makes_no_second_record(world):
    world.account.create("deals", deal("Old"))
    crmferry.export("deals", "out.csv", columns="id,dealname,dealstage")
    summary = world.push("deals", edit_csv("out.csv", id=""))
    assert (counts(summary), "clear its _updated_at" in summary.problems[0].message) == (
        {"rejected": 1},
        True,
    )
    assert counts(world.push("deals", edit_csv("out.csv", _updated_at="", dealname="New"))) == {"created": 1}


def test_a_corrected_row_is_known_in_a_file_of_another_name(world):
    rows = [{"Record ID": "", **deal("Aple Inc. renewal", amount="1200", description="Signed in May")}]
    assert world.push("deals", write_csv("first.csv", rows)).created == 1
    summary = world.push("deals", edit_csv("first.csv", "second.csv", dealname="Apple Inc. renewal"))
    assert (counts(summary), len(world.account.ids("deals"))) == ({"rejected": 1}, 1)


@pytest.mark.parametrize("left", [0, 50, 4096, 9000])
def test_a_journal_that_is_cut_short_is_refused(world, left):
    notes = [{"hs_timestamp": STAMP, "hs_note_body": f"Note {n}"} for n in range(5)]
    world.push("notes", notes, mode="insert")
    [journal] = (world.folder / "home" / "journals").glob("*.sqlite")
    os.truncate(journal, left)
    for dry_run in (True, False):
        with pytest.raises(crmferry.UsageError, match="is damaged"):
            world.push("notes", notes, mode="insert", dry_run=dry_run)
    assert len(world.account.ids("notes")) == 5


def test_a_home_that_cannot_be_written_is_named(world, cli, monkeypatch):
    Path("a file").touch()
    monkeypatch.setenv("CRMFERRY_HOME", "a file/home")
    code, _, err = cli("push", "contacts", write_csv("in.csv", people(1)))
    assert (code, "CRMFERRY_HOME" in err, "Unexpected" in err) == (2, True, False)
    assert not world.account.ids("contacts")


def test_a_push_whose_undo_was_interrupted_writes_every_row_again(world):
    for row in people(600, city="Old"):
        world.account.create("contacts", row)
    for calls, run in ((4, lambda: world.push("contacts", people(600), connections=1)), (2, world.undo)):
        world.after_calls(calls, world.kill, "/batch/update")
        with world.cut_short():
            run()
    old = world.values("contacts", "city").count("Old")
    summary = world.push("contacts", people(600))
    assert (summary.updated, "Old" in world.values("contacts", "city")) == (old, False)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["503", "reset"])
@pytest.mark.parametrize("author", ["FORM", Author.integration()], ids=str)
def test_a_contact_that_a_form_makes_meanwhile_is_not_taken_for_ours(any_world, author, fault):
    world = any_world
    world.sandbox.inject(Fault(fault, path="/batch/create"))
    theirs = {"email": "p0@example.com", "phone": "1"}
    world.after_calls(0, lambda: world.account.create("contacts", theirs, source=author), "/batch/create")
    assert counts(world.push("contacts", people(2))) == {"created": 1, "rejected": 1}
    assert counts(world.push("contacts", people(2))) == {"updated": 1, "unchanged": 1}
    for _ in range(2):
        world.undo()
    assert world.values("contacts", "phone") == ["1"]


def test_a_row_that_loses_to_another_about_the_same_record_says_so(world):
    first, second = (world.account.create("contacts", row) for row in people(2))
    survivor = world.account.merge("contacts", first, second)
    kept = world.value("contacts", survivor, "city")
    for last in ("Rome", kept):
        rows = [{"email": "p0@example.com", "city": "Oslo"}, {"email": "p1@example.com", "city": last}]
        world.push("contacts", rows, results="results.csv")
        assert "row 2 gives this record another" in read_csv("results.csv")[0]["_message"]
        assert world.value("contacts", survivor, "city") == last


@pytest.mark.parametrize("action", ["create", "update"])
def test_an_error_that_names_no_row_is_passed_on(world, action):
    if action == "update":
        world.account.create("contacts", people(1, city="Old")[0])
    body = {
        "status": "COMPLETE",
        "results": [],
        "errors": [{"status": "error", "message": "The moon is full"}],
    }
    world.sandbox.inject(Fault(Answer(207, body), path=f"/batch/{action}", times=None))
    [problem] = world.push("contacts", people(1)).problems
    assert (problem.status, "The moon is full" in problem.message) == ("rejected", True)


def test_a_dry_run_rejects_an_inactive_subscription_type(world):
    [inactive] = (each["id"] for each in world.account.subscription_types if not each["isActive"])
    rows = [{"email": "a@example.com", "subscription_id": inactive, "is_subscribed": True}]
    assert "inactive" in world.push("subscriptions", rows, dry_run=True).problems[0].message


@pytest.mark.parametrize(
    "arguments",
    [
        "archive --link companies.domain=firm",
        "archive --value phone=1",
        "archive --map firm=company",
        "archive --clear-blanks",
        "archive --allow-backward",
        "archive --missing-link skip",
        "archive --no-compare",
        "archive --again",
        "insert --clear-blanks",
        "update --again",
    ],
)
def test_an_option_that_asks_for_work_which_the_mode_cannot_do_is_refused(world, cli, arguments):
    world.account.create("contacts", people(1)[0])
    write_csv("in.csv", people(1, **{"firm": "acme.example"} if "firm" in arguments else {}))
    with world.watching() as calls:
        code, _, err = cli("push", "contacts", "in.csv", "--yes", "--mode", *arguments.split())
    assert (code, arguments.split()[1] in err, writes(calls)) == (2, True, [])


def test_an_idle_guard_is_no_error(world):
    world.account.create("contacts", people(1)[0])
    assert world.push("contacts", people(1), mode="archive", yes=True, max_creates=0).archived == 1


def test_previews_and_past_runs_show_names_labels_and_the_accounts_times(world, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "250")
    world.account.create("companies", {"name": "Acme", "domain": "acme.example"})
    id_ = world.account.create("deals", deal("Big one"))
    row = {
        "hs_object_id": id_,
        "dealstage": "closedwon",
        "closedate": "2027-02-01T15:00Z",
        "firm": "acme.example",
    }
    push = ("push", "deals", write_csv("in.csv", [row]), "--link", "companies.domain=firm")
    forward, back = "Appointment Scheduled → Closed Won", "Closed Won → Appointment Scheduled"
    shown = [(cli(*push, "--dry-run")[1], forward)]
    cli(*push)
    shown += [(cli("runs", "last")[1], forward), (cli("undo", "last", "--dry-run")[1], back)]
    for out, change in shown:
        assert all(
            text in out for text in ("Big one", f"Deal Stage: {change}", "2027-02-01 10:00 EST", "Acme")
        ), out


@pytest.mark.parametrize("has", [None, "a", "c"])
def test_options_that_several_rows_add_are_all_added(world, has):
    world.account.add_property(
        "contacts", "topics", "enumeration", options=["a", "b", "c"], field_type="checkbox"
    )
    if has:
        world.account.create("contacts", people(1, topics=has)[0])
    summary = world.push("contacts", [people(1, topics=each)[0] for each in (";a", ";b", ";c")])
    assert sorted(world.values("contacts", "topics")[0].split(";")) == ["a", "b", "c"]
    assert "Not written" not in str(summary)


def test_a_record_that_a_killed_blind_push_made_is_credited_and_can_be_undone(world):
    known = world.account.create("contacts", people(1, city="Old")[0])
    world.wait(LATER)
    killed_once_made(world, "contacts", people(2), "/batch/upsert", compare=False)
    assert counts(world.push("contacts", people(2), compare=False)) == {"updated": 1, "created": 1}
    assert (world.undo().archived, world.account.ids("contacts")) == (1, [known])


def test_a_row_that_is_mended_after_a_killed_insert_makes_no_second_record(world):
    killed_once_made(world, "deals", write_csv("in.csv", [deal("Acme")]), mode="insert")
    rows = [deal(name, description="Mended") for name in ("Acme", "Other")]
    assert counts(world.push("deals", write_csv("in.csv", rows), mode="insert")) == {
        "rejected": 1,
        "created": 1,
    }


def test_the_results_of_an_insert_can_be_mended_and_inserted(world):
    world.push(
        "deals", [deal("Good"), deal("Bad", dealstage="Nonsense")], mode="insert", results="results.csv"
    )
    summary = world.push("deals", edit_csv("results.csv", dealstage="appointmentscheduled"), mode="insert")
    assert counts(summary) == {"unchanged": 1, "created": 1}


def test_a_lifecycle_stage_is_put_back_if_its_move_backward_is_refused(world):
    world.account.create("contacts", people(1, lifecyclestage="customer")[0])
    refusal = Answer(400, {"status": "error", "category": "VALIDATION_ERROR", "message": "Not today"})
    world.sandbox.inject(Fault(refusal, path="/batch/update", after=2))
    assert world.push("contacts", people(1, lifecyclestage="lead"), allow_backward=True).rejected == 1
    assert world.values("contacts", "lifecyclestage") == ["customer"]


def test_a_byte_order_mark_that_has_become_letters_is_no_part_of_a_header(world):
    assert (
        world.push("contacts", write_csv("in.csv", [{"ï»¿email": "a@example.com", "city": "Oslo"}])).created
        == 1
    )
