"""What HubSpot accepts in a write, and what becomes of a batch with a bad row."""

import pytest


def row(trace=None, key=None, by=None, **properties):
    fields = {"properties": properties, "id": key and str(key), "idProperty": by, "objectWriteTraceId": trace}
    return {name: value for name, value in fields.items() if value is not None}


@pytest.fixture
def ada(sb):
    values = {"email": "ada@example.com", "hs_additional_emails": "old@example.com", "interests": "events"}
    return sb.account.create("contacts", values | {"city": "Oslo", "lifecyclestage": "customer"})


@pytest.mark.parametrize(
    ("name", "sent", "stored"),
    [
        ("city", "", ""),
        ("city", None, "Oslo"),
        ("zip", "00123", "00123"),
        ("email", "ADA2@example.com", "ada2@example.com"),
        ("interests", "product;research", "product;research"),
        ("interests", ";product", "events;product"),
        ("lifecyclestage", "lead", "customer"),
        ("lifecyclestage", "evangelist", "evangelist"),
        ("date_of_birth", "1798848000000", "2027-01-02"),
        ("date_of_birth", "2027-01-02T15:00:00Z", "2027-01-02"),
        ("notes_last_contacted", "1798848001", "2027-01-02T00:00:01Z"),
    ],
)
def test_what_is_stored(sb, api, ada, name, sent, stored):
    assert api.batch("contacts", "update", row(key=ada, **{name: sent})).status_code == 200
    assert sb.account.record("contacts", ada).properties[name] == stored


@pytest.mark.parametrize(
    ("object_type", "values", "code"),
    [
        ("contacts", {"email": "a@b.con"}, "INVALID_EMAIL"),
        ("contacts", {"lifecyclestage": "Lead"}, "INVALID_OPTION"),
        ("contacts", {"newsletter": "yes"}, "INVALID_OPTION"),
        ("contacts", {"hubspot_owner_id": "7001"}, "INVALID_OPTION"),
        ("contacts", {"number_of_seats": "1,000"}, "INVALID_INTEGER"),
        ("contacts", {"date_of_birth": "soon"}, "INVALID_DATE"),
        ("contacts", {"score_formula": "1"}, "READ_ONLY_VALUE"),
        ("contacts", {"city": "x" * 65_537}, "INVALID_LENGTH"),
        ("deals", {"dealname": "d", "pipeline": "75310422", "dealstage": "closedwon"}, "INVALID_OPTION"),
    ],
)
def test_invalid_values(api, object_type, values, code):
    answer = api.batch(object_type, "create", row(**values))
    assert (answer.status_code, answer.json()["errors"][0]["code"]) == (400, code)
    assert f'"error":"{code}"' in answer.json()["message"]


@pytest.mark.parametrize(
    ("action", "traced", "switches", "bad", "status"),
    [
        ("create", False, {}, {"newsletter": "x"}, 400),
        ("create", False, {}, {"email": "old@example.com"}, 409),
        ("create", True, {}, {"email": "old@example.com"}, 207),
        ("update", True, {}, {"newsletter": "x"}, 207),
        ("update", True, {"partial_update": False}, {"newsletter": "x"}, 400),
        ("update", False, {}, {"email": "ada@example.com"}, 400),
        ("upsert", True, {}, {"newsletter": "x"}, 207),
        ("upsert", True, {}, {"email": "ada@example.com"}, 409),
        ("upsert", True, {"partial_upsert_conflicts": True}, {"email": "ada@example.com"}, 207),
    ],
)
@pytest.mark.usefixtures("ada")
def test_one_bad_row(sb, api, action, traced, switches, bad, status):
    for name, value in switches.items():
        setattr(sb.switches, name, value)
    keys = {
        "create": [None, None],
        "update": sb.account.ids("contacts"),
        "upsert": ["x@example.com", "y@example.com"],
    }
    by = "email" if action == "upsert" else None
    good_row = row("good" if traced else None, keys[action][0], by, city="Ys")
    answer = api.batch(
        "contacts", action, good_row, row("bad" if traced else None, keys[action][1], by, **bad)
    )

    written = [each for each in sb.account.records("contacts").values() if each.properties["city"] == "Ys"]
    assert (answer.status_code, len(written)) == (status, int(status == 207))
    if status == 207:
        assert answer.json()["errors"][0]["context"]["objectWriteTraceId"] == ["bad"]
        assert answer.json()["results"][0]["objectWriteTraceId"] == "good"


@pytest.mark.parametrize(
    ("object_type", "action", "inputs", "text"),
    [
        ("contacts", "create", [row()] * 101, "maximum number of inputs"),
        ("contacts", "update", [row(key=5), row(key=5)], "Duplicate IDs found in batch input: [5]"),
        ("contacts", "update", [row(key=5, by="hs_object_id")], "non-unique 0-1 property hs_object_id"),
        ("contacts", "update", [row(key="a@example.com", by="email")], "non-unique 0-1 property email"),
        ("companies", "upsert", [row(key="example.com", by="domain")], "non-unique 0-2 property domain"),
        ("deals", "upsert", [row(key="k", by="hs_unique_creation_key")], "read only property"),
        ("notes", "create", [row(hs_note_body="x")], "Error creating NOTE"),
        ("leads", "create", [row(hs_lead_name="x")], "Error creating LEAD"),
        ("2-77", "create", [row(vin="sbx00000000000001")], "already has that value"),
    ],
)
def test_refused_batches(api, object_type, action, inputs, text):
    answer = api.batch(object_type, action, *inputs)
    assert answer.status_code == 400
    assert text in answer.json()["message"]


def test_an_unknown_id_does_not_stop_an_update(api, ada):
    answer = api.batch("contacts", "update", row(key=ada, city="Ys"), row(key=5, city="Ys")).json()
    assert ([each["id"] for each in answer["results"]], answer["errors"][0]["context"]) == (
        [str(ada)],
        {"ids": ["5"]},
    )


def test_an_upsert_by_a_secondary_address_lands_on_its_owner(sb, api, ada):
    (result,) = api.batch("contacts", "upsert", row(key="old@example.com", by="email", city="Ys")).json()[
        "results"
    ]
    assert (result["id"], result["new"]) == (str(ada), False)
    assert sb.account.record("contacts", ada).properties["email"] == "ada@example.com"
    both = (row(key=f"{name}@example.com", by="email") for name in ("ada", "old"))
    assert api.batch("contacts", "upsert", *both).status_code == 400


def test_admin_rules_apply_from_2026_09(sb, api):
    sb.account.require_property("contacts", "firstname")
    sb.account.require_property("contacts", "state", when="country", equals="US")
    sb.account.require_format("contacts", "zip", regex=r"\d{5}")
    inputs = [row(country="US", zip="x")]
    codes = [each["code"] for each in api.batch("contacts", "create", *inputs).json()["errors"]]
    assert codes == ["MISSING_REQUIRED_PROPERTY", "MISSING_CONDITIONAL_REQUIRED_PROPERTY", "REGEX"]
    assert api.post("/crm/v3/objects/contacts/batch/create", inputs=inputs).status_code == 201


def test_inline_links(sb, api, ada):
    def note(type_id):
        types = [{"associationCategory": "HUBSPOT_DEFINED", "associationTypeId": type_id}]
        return row(hs_timestamp="2027-01-02T00:00:00Z") | {
            "associations": [{"to": {"id": ada}, "types": types}]
        }

    made = int(api.batch("notes", "create", note(202)).json()["results"][0]["id"])
    assert (ada, "notes", made, "HUBSPOT_DEFINED", 201, None) in sb.account.links("contacts")
    assert "INVALID_FROM_OBJECT" in api.batch("notes", "create", note(201)).text


def test_creating_a_link_replaces_its_labels_and_moves_the_primary(sb, api, ada):
    first, second = (sb.account.create("companies", {}) for _ in "12")
    sb.account.link("contacts", ada, "companies", first, primary=True)
    sb.account.link("contacts", ada, "companies", second, label="Billing contact")
    primary = [{"associationCategory": "HUBSPOT_DEFINED", "associationTypeId": 1}]
    inputs = [{"from": {"id": ada}, "to": {"id": to}, "types": primary} for to in (second, 5)]
    answer = api.post("/crm/associations/2026-09/contacts/companies/batch/create", inputs=inputs)
    assert (answer.status_code, answer.json()["errors"][0]["message"]) == (207, "5 is not a valid ID")
    labels = {(link[2], link[5]) for link in sb.account.links("contacts") if link[0] == ada}
    assert labels == {(first, None), (second, None), (second, "Primary")}


def test_an_opt_out_shows_on_the_contact_and_may_be_final(sb, api, ada):
    sb.account.subscriptions.set("ada@example.com", 123, "UNSUBSCRIBED")
    assert sb.account.record("contacts", ada).properties["hs_email_optout_123"] == "true"
    sb.switches.subscription_errors = True
    path = "/communication-preferences/2026-09/statuses/ada%40example.com"
    assert (
        "they have unsubscribed"
        in api.post(path, subscriptionId=123, statusState="SUBSCRIBED", channel="EMAIL").text
    )


def test_only_a_single_update_takes_a_merged_id(sb, api):
    primary, loser = sb.account.ids("contacts")[:2]
    survivor = sb.account.merge("contacts", primary, loser)
    change = {"properties": {"city": "Oslo"}}
    (error,) = api.batch("contacts", "update", {"id": str(loser), **change}).json()["errors"]
    assert error["context"] == {"ids": [str(loser)]}
    assert api.call("PATCH", f"/crm/objects/2026-09/contacts/{loser}", json=change).json()["id"] == str(
        survivor
    )
