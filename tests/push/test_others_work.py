"""A push never writes over what someone else has done: before it, while it asks, or while it runs."""

import shutil
from pathlib import Path
from random import Random

import pytest

import crmferry
from crmferry.sandbox import Author, Fault
from tests.support.pushing import (
    at_the_prompt,
    counts,
    deal,
    edit_csv,
    oldest_read,
    people,
    read_csv,
    write_csv,
    writes,
)
from tests.support.spreadsheets import Spreadsheet
from tests.support.world import DAY, HOUR


def contacts(world, count, **values):
    ids = [world.account.create("contacts", row) for row in people(count, **values)]
    world.wait(HOUR)
    return ids


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"max_changes": 10_000}], ids=["unattended", "guarded"])
def test_edits_made_during_a_long_push_reject_their_rows(make_world, options):
    world = make_world(contacts=0, others=False, latency=0.25, tier="free")
    ids = contacts(world, 700, jobtitle="Old")
    crmferry.export("contacts", "out.csv", columns="id,jobtitle")
    edit_csv("out.csv", jobtitle="Mine")
    waiting, edited, last_read = Random(0).sample(ids, len(ids)), set(), {}

    def others_work():
        world.sandbox.spend(9)  # another program takes nine tenths of the limit, so the push has to wait
        for id_ in (waiting.pop() for _ in range(min(5, len(waiting)))):
            is_ours_to_notice = world.clock() - last_read.get(id_, 0) > 3
            if is_ours_to_notice and world.value("contacts", id_, "jobtitle") == "Old":
                world.account.update("contacts", id_, {"jobtitle": "Theirs"})
                edited.add(id_)
        world.loop.call_later(1, others_work)

    def watch(request):
        if request.path.endswith("/details"):
            world.sandbox.spend(88)
            others_work()
        if request.path.endswith("/batch/read"):
            last_read.update({int(each["id"]): world.clock() for each in request.body["inputs"]})

    world.sandbox.before_call = watch
    with world.watching() as calls:
        summary = world.push("contacts", "out.csv", **options)
    assert calls[-1].at - calls[0].at > 10
    assert counts(summary) == {"updated": 700 - len(edited), "rejected": len(edited)}
    assert {id_ for id_ in ids if world.value("contacts", id_, "jobtitle") != "Mine"} == edited
    assert oldest_read(calls) <= 3

    waiting.clear()
    with world.watching() as calls:
        assert world.undo().restored == 700 - len(edited)
    assert oldest_read(calls) <= 3


@pytest.mark.parametrize("fault", ["429", "503", "423", "reset"])
def test_a_write_that_is_held_up_is_checked_again(world, fault):
    first, second = contacts(world, 2)
    world.sandbox.inject(Fault(fault, path="/batch/update", times=5))
    world.after_calls(0, lambda: world.account.update("contacts", first, {"city": "Theirs"}), "/batch/update")
    rows = [{"hs_object_id": id_, "city": "Mine"} for id_ in (first, second)]
    with world.watching() as calls:
        assert counts(world.push("contacts", rows)) == {"updated": 1, "rejected": 1}
    assert (world.values("contacts", "city"), oldest_read(calls) <= 3) == (["Mine", "Theirs"], True)


def test_what_happens_at_the_prompt_counts_as_if_it_had_come_first(any_world):
    world = any_world
    clash, other_cell, same, gone, merged, idle, survivor = contacts(world, 7)

    def meanwhile():
        world.account.update("contacts", clash, {"city": "Theirs"})
        world.account.update("contacts", other_cell, {"phone": "1"})
        world.account.update("contacts", same, {"city": "Mine"})
        world.account.archive("contacts", gone)
        world.account.merge("contacts", survivor, merged)
        world.account.create("contacts", {"email": "new@example.com", "city": "Theirs"})

    approve = at_the_prompt(meanwhile)
    world.push(
        "contacts",
        [*people(6, city="Mine"), {"email": "new@example.com"}],
        results="results.csv",
        approve=approve,
    )
    results = read_csv("results.csv")
    assert [row["_status"][0] for row in results] == list("ruurrur")
    assert (results[2]["_status"], "from City 0 to Theirs" in results[0]["_message"]) == ("unchanged", True)
    world.undo()
    assert [world.value("contacts", id_, "city") for id_ in (clash, other_cell, same, idle)] == [
        "Theirs",
        "City 1",
        "Mine",
        "City 5",
    ]


def test_a_company_that_appears_at_the_prompt_is_not_doubled(world):
    approve = at_the_prompt(lambda: world.account.create("companies", {"domain": "acme.example"}))
    summary = world.push(
        "companies", [{"domain": "acme.example", "name": "Acme"}], key="domain", approve=approve
    )
    assert (counts(summary), len(world.account.ids("companies"))) == ({"rejected": 1}, 1)


def test_a_record_that_is_edited_at_the_prompt_is_not_archived(world):
    edited, _ = contacts(world, 2)
    approve = at_the_prompt(lambda: world.account.update("contacts", edited, {"phone": "1"}))
    summary = world.push("contacts", people(2), mode="archive", approve=approve)
    assert (counts(summary), world.account.ids("contacts")) == ({"archived": 1, "rejected": 1}, [edited])


def test_what_is_edited_at_the_prompt_of_an_undo_is_left_alone(world):
    contacts(world, 2)
    updated, _, created, _ = (each.id for each in world.push("contacts", people(4, city="Mine")).examples)

    def meanwhile():
        for id_ in (updated, created):
            world.account.update("contacts", id_, {"city": "Theirs"})

    approve = at_the_prompt(meanwhile)
    summary = world.undo(yes=False, approve=approve)
    assert ({each.id for each in summary.left_alone}, summary.restored, summary.archived) == (
        {updated, created},
        1,
        1,
    )
    assert world.values("contacts", "city") == ["City 1", "Theirs", "Theirs"]


@pytest.mark.parametrize("of_all", [False, True])
def test_someone_who_opts_out_at_the_prompt_is_not_resubscribed(world, of_all):
    subscriptions, email = world.account.subscriptions, "a@example.com"
    rows = [{"email": "a@example.com", "subscription_id": 123, "is_subscribed": True}]
    approve = at_the_prompt(
        lambda: (
            subscriptions.unsubscribe_all(email) if of_all else subscriptions.set(email, 123, "UNSUBSCRIBED")
        )
    )
    assert counts(world.push("subscriptions", rows, approve=approve)) == {"rejected": 1}
    assert subscriptions.status(email, 123).state != "SUBSCRIBED"


@pytest.mark.parametrize("author", [Author.person(), Author.workflow(), Author.integration()], ids=str)
def test_a_file_with_ids_and_no_dates_brings_back_nothing_that_someone_else_replaced(world, author):
    won, idle = (world.account.create("deals", deal(name)) for name in ("Won", "Idle"))
    rows = [{"Record ID": id_, "Deal Stage": "Appointment Scheduled", "Amount": 5} for id_ in (won, idle)]
    world.wait(HOUR)
    world.account.update("deals", won, {"dealstage": "closedwon"}, source=author)
    summary = world.push("deals", write_csv("deals.csv", rows))
    assert counts(summary) == {"updated": 1, "rejected": 1}
    assert all(word in summary.problems[0].message for word in ("Closed Won", "2027-01-03", "--overwrite"))
    assert world.value("deals", won, "dealstage") == "closedwon"
    world.push("deals", "deals.csv", overwrite=True)
    assert world.value("deals", won, "dealstage") == "appointmentscheduled"


@pytest.mark.parametrize("later", [60, 100 * DAY])
def test_a_value_that_our_own_push_or_undo_replaced_is_simply_written(world, later):
    [id_] = contacts(world, 1)
    for city in ("Mine", "City 0", "Mine"):
        rows = [{"Record ID": id_, "City": city}]
        assert counts(world.push("contacts", write_csv("in.csv", rows))) == {"updated": 1}
        world.wait(later)
    if later < DAY:
        world.undo()
        assert counts(world.push("contacts", "in.csv")) == {"updated": 1}


def test_other_files_queries_and_frames_are_the_users_own_truth(world):
    [id_] = contacts(world, 1)
    by_id = [{"hs_object_id": id_, "city": "City 0"}]
    for source, options in (
        (write_csv("by-email.csv", people(1)), {}),
        (write_csv("by-id.csv", by_id), {"query": "SELECT * FROM source"}),
        (by_id, {}),
    ):
        world.account.update("contacts", id_, {"city": "Theirs"})
        assert counts(world.push("contacts", source, **options)) == {"updated": 1}


@pytest.mark.parametrize(
    ("key", "drop"),
    [("email", ""), *(("hs_object_id", each) for each in ("_updated_at", "_origin", "_updated_at _origin"))],
)
def test_an_export_of_some_columns_reverts_nothing(world, key, drop):
    columns, drop = f"{key},jobtitle,city", drop.split()
    theirs, _ = contacts(world, 2, jobtitle="Old")
    crmferry.export("contacts", "out.csv", columns=columns)
    world.wait(60)
    world.account.update("contacts", theirs, {"jobtitle": "Theirs"})
    world.push("contacts", edit_csv("out.csv", "copy.csv", drop, city="Mine"))
    assert (world.values("contacts", "jobtitle"), "Mine" in world.values("contacts", "city")) == (
        ["Old", "Theirs"],
        True,
    )


@pytest.mark.parametrize("saved_as", ["again.csv", "again.xlsx"])
@pytest.mark.parametrize("exported_as", ["out.csv", "out.xlsx"])
def test_an_export_keeps_its_date_through_a_spreadsheet(world, exported_as, saved_as):
    [id_] = contacts(world, 1)
    crmferry.export("contacts", exported_as, columns="email,city")
    world.account.update("contacts", id_, {"city": "Theirs"})
    Spreadsheet().save(Spreadsheet().open(exported_as), saved_as)
    assert counts(world.push("contacts", saved_as)) == {"unchanged": 1}


@pytest.mark.parametrize("source", ["in.csv", "out.parquet", "out.csv"])
@pytest.mark.parametrize("results", ["results.csv", "results.xlsx", "results.jsonl"])
def test_a_results_file_reverts_nothing(world, source, results):
    ids = contacts(world, 2)
    if source == "in.csv":
        write_csv(source, [*people(3)[1:], people(1, city="Mine")[0]])
    else:
        crmferry.export("contacts", source, columns="email,city")
    world.push("contacts", source, results=results)
    ids = world.account.ids("contacts")
    world.wait(60)
    for id_ in ids:
        world.account.update("contacts", id_, {"city": "Theirs"})
    assert counts(world.push("contacts", results)) == {"unchanged": len(ids)}


def test_a_results_file_does_not_revert_an_edit_made_between_the_plan_and_the_write(world):
    [id_] = contacts(world, 1, jobtitle="Old")
    world.after_calls(
        0, lambda: world.account.update("contacts", id_, {"jobtitle": "Theirs"}), "/batch/update"
    )
    world.push("contacts", people(1, city="Mine", jobtitle="Old"), results="results.csv")
    assert counts(world.push("contacts", "results.csv")) == {"unchanged": 1}
    assert counts(world.push("contacts", edit_csv("results.csv", city="Mended"))) == {"updated": 1}
    assert world.value("contacts", id_, "jobtitle") == "Theirs"


def test_only_the_mended_rows_of_a_results_file_are_written(world):
    rows = people(3, lifecyclestage="Lead")
    rows[2]["lifecyclestage"] = "Laed"
    assert world.push("contacts", write_csv("in.csv", rows), results="results.csv").rejected == 1
    world.account.update("contacts", world.account.ids("contacts")[0], {"city": "Theirs"})
    summary = world.push("contacts", edit_csv("results.csv", lifecyclestage="Lead"))
    assert (counts(summary), "Theirs" in world.values("contacts", "city")) == (
        {"created": 1, "unchanged": 2},
        True,
    )


@pytest.mark.parametrize("file", ["out.parquet", "out.csv"])
def test_a_filtered_export_reverts_nothing_though_search_gave_old_values(make_world, file):
    world = make_world(contacts=0, others=False, index_lag=300, switches={"search_values": "stale"})
    for id_ in contacts(world, 20, jobtitle="Chief"):
        world.account.update("contacts", id_, {"city": "Theirs"})
    world.wait(20)
    assert crmferry.export("contacts", file, columns="id,city", where="jobtitle = Chief").rows == 20
    assert counts(world.push("contacts", file)) == {"unchanged": 20}


@pytest.mark.parametrize("name", ["out.csv", "copy of out.csv", "elsewhere/out.csv"])
def test_an_edit_that_a_colleague_has_taken_back_is_not_made_again_under_any_name(world, name):
    [id_] = contacts(world, 1)
    crmferry.export("contacts", "first.csv", columns="id,city")
    assert world.push("contacts", edit_csv("first.csv", "out.csv", city="Mine")).updated == 1
    world.wait(60)
    world.account.update("contacts", id_, {"city": "City 0"})
    Path("elsewhere").mkdir()
    shutil.copy(shutil.move("out.csv", "moved.csv"), name)
    world.push("contacts", name)
    assert world.value("contacts", id_, "city") == "City 0"


@pytest.mark.parametrize("file", ["out.csv", "out.xlsx", "out.parquet", "results.csv"])
def test_rows_from_another_account_or_object_are_refused(make_world, file):
    world = make_world(contacts=3, others=False)
    crmferry.export("contacts", "out.csv" if file == "results.csv" else file, columns="id,email,city")
    if file == "results.csv":
        world.push("contacts", "out.csv", results=file)
    with pytest.raises(crmferry.UsageError, match="These rows are contacts"):
        world.push("companies", file, ignore="email")

    other = make_world(contacts=3, others=False, portal_id=43, seed=1)
    with other.watching() as calls, pytest.raises(crmferry.UsageError, match=r"account 42.* account 43"):
        other.push("contacts", file)
    assert not writes(calls)
    assert not other.push("contacts", file, ignore="id", key="email").rejected


def test_an_emptied_cell_of_an_export_names_the_way_to_clear_it(world):
    [id_] = contacts(world, 1)
    crmferry.export("contacts", "out.csv", columns="id,city")
    summary = world.push("contacts", edit_csv("out.csv", city=""))
    assert ("--clear-blanks" in summary.warnings[0], world.value("contacts", id_, "city")) == (True, "City 0")
    assert counts(world.push("contacts", "out.csv", clear_blanks=True)) == {"updated": 1}


def test_an_export_archives_no_record_that_has_been_edited_since(world):
    edited, _ = contacts(world, 2)
    crmferry.export("contacts", "out.csv", columns="id,city")
    world.account.update("contacts", edited, {"lifecyclestage": "customer"})
    assert counts(world.push("contacts", "out.csv", mode="archive", yes=True)) == {
        "archived": 1,
        "rejected": 1,
    }
    assert world.account.ids("contacts") == [edited]
    assert world.push("contacts", "out.csv", mode="archive", yes=True, overwrite=True).archived == 1


@pytest.mark.parametrize("again", ["out.csv", "results.csv"])
def test_a_link_that_a_colleague_has_removed_is_not_brought_back(world, again):
    [id_], firm = contacts(world, 1), world.account.create("companies", {})
    crmferry.export("contacts", "out.csv", columns="id,city")
    link = {"link": "companies.id=firm"}
    assert world.push("contacts", edit_csv("out.csv", firm=firm), results="results.csv", **link).updated == 1
    world.account.unlink("contacts", id_, "companies", firm)
    assert "removed since" in world.push("contacts", again, **link).remarks[0].message
    assert not world.account.links("contacts")
    assert world.push("contacts", again, overwrite=True, **link).updated == 1


def test_a_cell_whose_history_no_longer_reaches_the_export_is_not_guessed_at(world):
    id_ = world.account.create("deals", deal("Busy", amount="1"))
    crmferry.export("deals", "out.csv", columns="id,amount")
    for amount in range(2, 30):
        world.wait(1)
        world.account.update("deals", id_, {"amount": str(amount)}, source=Author.workflow())
    [problem] = world.push("deals", "out.csv").problems
    assert ("export it afresh" in problem.message, world.values("deals", "amount")) == (True, ["29"])


def test_an_untouched_row_of_an_export_does_not_cancel_an_edit_in_another(world):
    contacts(world, 1)
    crmferry.export("contacts", "out.csv", columns="id,city")
    [row] = read_csv("out.csv")
    world.push("contacts", write_csv("out.csv", [row | {"city": "Mine"}, row]))
    assert world.values("contacts", "city") == ["Mine"]
