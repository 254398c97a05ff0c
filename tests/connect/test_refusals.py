"""A refusal is given its true cause, and is not asked for again and again."""

import json
import os
from functools import partial

import pytest

import crmferry
from crmferry.connecting import scopes
from crmferry.sandbox import Answer, Fault
from tests.support import copy
from tests.support.world import DAY, HOUR

SMALL = {"contacts": 3, "others": False, "contact_properties": 41}


def advice_of_each_command(table, pattern):
    """The scopes that each says to add, and its words."""
    checked = crmferry.check().tables[table]
    synced = crmferry.sync(tables=f"owners,{pattern}").skipped[table]
    errors = []
    for command in (crmferry.describe, partial(crmferry.export, file="out.csv")):
        with pytest.raises(crmferry.RefusedError) as caught:
            command("custom_cars" if table == "custom_objects" else table)
        errors.append(caught.value)
    described = crmferry.describe().tables[table].reason
    return (
        {
            frozenset(each)
            for each in (checked.add_to_read, synced.scopes, *(error.scopes for error in errors))
        },
        [synced.reason, described, *map(str, errors)],
    )


@pytest.mark.slow
@pytest.mark.parametrize("named", ["errors", "absent"])
@pytest.mark.parametrize(
    ("table", "lacking"),
    [("custom_objects", {"crm.schemas.custom.read"}), ("emails", {"sales-email-read"}), ("listings", set())],
)
def test_every_command_names_the_scopes_that_are_lacking_and_no_other(make_world, table, lacking, named):
    world = make_world(**SMALL, switches={"scopes_in_403": named})
    world.sandbox.scopes -= lacking
    advised, words = advice_of_each_command(table, table[:-1] + "*")
    assert advised == {frozenset(lacking)}
    for text in words:
        assert ("lacks the scope" in text, "HubSpot refused /crm" in text) == (bool(lacking), True)
        assert "custom-object-read" not in text


def test_a_403_despite_the_scopes_blames_no_scope(make_world):
    world = make_world(**SMALL)
    body = {"category": "MISSING_SCOPES", "context": {"requiredGranularScopes": ["custom-object-read"]}}
    world.sandbox.inject(Fault(Answer(403, body), "/schemas", times=None))
    with pytest.raises(crmferry.ScopeError, match="has the usual scopes") as caught:
        crmferry.describe("custom_cars")
    assert caught.value.scopes == ()


def refused_in(world, **options):
    world.wait(HOUR)
    with world.watching() as calls:
        summary = world.sync(**options)
    return summary, [call.path for call in calls if call.status >= 400]


@pytest.mark.slow
@pytest.mark.parametrize("told", [True, False], ids=["scopes told", "scopes untold"])
def test_what_is_withheld_is_asked_for_daily_or_when_named(make_world, told):
    world = make_world(**SMALL, switches={"token_info": told})
    world.sandbox.scopes = {"oauth", *scopes.to_start_with()}
    first, refused = refused_in(world, exclude="*_associations,call*,meeting*,note*,task*,comm*,postal*")
    assert len(refused) > 30
    options = {"tables": "contacts,lead*,form*,custom*"}
    second, refused = refused_in(world, **options)
    assert (refused, second.needs_attention) == ([], False)
    assert second.skipped["forms"].scopes == first.skipped["forms"].scopes == ["forms"]
    world.sandbox.scopes |= {"forms", "crm.objects.leads.read"}
    assert ("forms" in refused_in(world, **options)[0].tables) == told
    assert "forms" in refused_in(world, tables="forms")[0].tables
    world.wait(DAY)
    assert "leads" in refused_in(world, **options)[0].tables


def test_check_makes_the_next_sync_try_everything(make_world):
    world = make_world(**SMALL, switches={"token_info": False})
    world.sandbox.scopes -= {"forms"}
    world.sync(tables="owners,form*")
    world.sandbox.scopes |= {"forms"}
    assert "run `crmferry check`" in world.sync(tables="owners,form*").skipped["forms"].reason
    crmferry.check()
    assert "forms" in world.sync(tables="owners,form*").tables


def test_a_damaged_memory_of_refusals_costs_only_calls(make_world):
    world = make_world(**SMALL)
    world.sandbox.scopes -= {"forms"}
    world.sync(tables="owners,form*")
    [file] = (world.folder / "home/refusals").iterdir()
    assert (json.loads(file.read_text())["format"], os.environ["HUBSPOT_TOKEN"] in file.read_text()) == (
        1,
        False,
    )
    file.write_text("{")
    assert refused_in(world, tables="owners,form*")[0].skipped["forms"].scopes == ["forms"]


def test_an_odd_refusal_is_named_and_tried_again_at_the_next_poll(make_world, cli):
    world = make_world(**SMALL)
    world.sandbox.inject(Fault(Answer(404), "/forms", times=None))
    code, out, _ = cli("sync", world.destination, "--tables", "owners,form*")
    assert (code, "HubSpot refused /marketing/v3/forms: 404" in out, "proxy" in out) == (3, True, False)
    world.sandbox.clear_faults()
    world.sandbox.inject(Fault(Answer(404), "/forms", times=2))
    with world.cut_short(stop_after=100):
        world.sync(tables="owners,form*", every="1m")
    assert copy.ids(world, "forms")


@pytest.mark.slow
@pytest.mark.parametrize("status", [403, 500])
def test_one_types_properties_cost_only_that_types_rows(make_world, status):
    world = make_world(**SMALL)
    counts = "SELECT table_name, count(*) FROM properties GROUP BY 1"
    world.sync(tables="propert*")
    before = dict(copy.sql(world, counts))
    world.account.add_property("contacts", "shoe")
    world.sandbox.inject(Fault(Answer(status, {"message": "No."}), "/properties/2026-09/0-3", times=None))
    assert world.sync(tables="propert*").needs_attention
    assert dict(copy.sql(world, counts)) == before | {"contacts": before["contacts"] + 1}
    exported = crmferry.export("properties", "out.csv")
    assert (exported.rows, exported.needs_attention) == (
        sum(before.values()) + 1 - before["deals"],
        True,
    )


@pytest.mark.parametrize(
    ("table", "path"),
    [("owners", "/owners/"), ("deal_pipeline_stages", "/pipelines/"), ("properties", "/properties/")],
)
def test_an_empty_answer_that_cannot_be_true_removes_no_rows(make_world, table, path):
    world = make_world(**SMALL)
    rows = world.sync(tables=table).tables[table].rows
    world.sandbox.inject(Fault(Answer(200, {"results": []}), path, times=None))
    try:
        summary = world.sync(tables=table)
    except crmferry.IncompleteError as error:
        summary = error.summary
    assert (summary.needs_attention, copy.sql(world, f"SELECT count(*) FROM {table}")) == (True, [(rows,)])


def test_an_archived_form_is_in_the_table(make_world):
    world = make_world(**SMALL)
    world.account.forms[0]["archived"] = True
    world.sync(tables="forms")
    assert copy.sql(world, "SELECT id FROM forms WHERE archived") == [(world.account.forms[0]["id"],)]
    assert len(copy.ids(world, "forms")) == len(world.account.forms)


@pytest.mark.parametrize("archived", [True, False])
def test_only_an_archived_forms_submissions_may_be_gone(make_world, archived):
    world = make_world(**SMALL)
    form = world.account.forms[0]
    form["archived"] = archived
    world.sandbox.inject(Fault(Answer(404), f"/forms/{form['id']}", times=None))
    assert world.sync(tables="form_submissions").needs_attention != archived


@pytest.mark.parametrize(
    ("status", "words", "lacked"),
    [
        (400, "Invalid object or event type id: 0-7", True),
        (400, "This object is not enabled for the portal", True),
        (400, "Invalid request", False),
        (404, "Resource not found", False),
    ],
)
def test_a_type_is_skipped_quietly_only_if_hubspot_says_that_the_account_lacks_it(
    make_world, status, words, lacked
):
    world = make_world(**SMALL)
    world.sandbox.inject(Fault(Answer(status, {"message": words}), "/0-7", times=None))
    found = world.sync(tables="owners,product*").completeness["products"]
    assert (found.needs_attention, words in found.reason) == (not lacked, True)


def test_control_characters_in_hubspots_words_are_not_passed_on(make_world):
    world = make_world(**SMALL)
    body = {"message": "No\0such\x1b[2J thing", "correlationId": "a\0b"}
    world.sandbox.inject(Fault(Answer(400, body), "/forms", times=None))
    reason = world.sync(tables="owners,form*").completeness["forms"].reason
    assert reason.endswith("400 No such [2J thing (correlation id a b)")


@pytest.mark.parametrize("answer", [Answer(404), "500"], ids=["404", "500"])
def test_a_dictionary_and_an_estimate_name_what_failed_and_give_the_rest(make_world, answer):
    world = make_world(**SMALL, counts={"deals": 2})
    paths = ("/owners", "/pipelines", "/0-3/0-1/labels", "/0-3/search")
    for path in paths:
        world.sandbox.inject(Fault(answer, path, times=None))
    written = crmferry.docs("out.md", tables="deals,deal_associations")
    estimated = world.sync(tables="contacts,deals", estimate=True)
    assert (written.tables, estimated.estimate.records["contacts"]) == (["deals", "deal_associations"], 3)
    assert [path for path in paths if path not in " ".join(written.warnings + estimated.warnings)] == []


def test_a_name_is_not_taken_for_an_id_when_the_owners_fail_to_come(make_world):
    world = make_world(**SMALL)
    world.sandbox.inject(Fault(Answer(404), "/owners", times=None))
    with pytest.raises(crmferry.RefusedError, match=r"/crm/owners/\S+ 404"):
        crmferry.export("contacts", "out.csv", where="hubspot_owner_id = Ann Lee")
    assert crmferry.export("contacts", "out.csv").rows == 3
