"""Lists, batch reads, links and the seeded data."""

import pytest

from crmferry.sandbox import Sandbox

CONTACTS = "/crm/objects/2026-09/contacts"


def ids(response):
    return [int(each["id"]) for each in response.json()["results"]]


def test_a_seed_decides_the_data(clock):
    first, again, other = (Sandbox(seed, clock=clock).account for seed in (1, 1, 2))
    assert first.records("deals") == again.records("deals") != other.records("deals")
    assert first.links("deals") == again.links("deals")


def test_seeded_stays_vary_and_end_before_the_modified_date(sb):
    account, stays = sb.account, []
    for id_, deal in account.records("deals").items():
        history = account.history("deals", id_, "dealstage")
        if len(history) == 2:
            (_, left), (_, entered) = history
            assert deal.created_at == entered < left < deal.updated_at
            stays.append(left - entered)
            account.update("deals", id_, {"amount": "1"})
            assert account.history("deals", id_, "dealstage") == history
    assert max(stays) > 10 * min(stays)


def test_seeded_contacts_are_wide_sparse_and_old(clock):
    records = list(Sandbox(contact_properties=400, clock=clock).account.records("contacts").values())
    values = [value for record in records for value in record.properties.values()]
    assert len(values) == 400 * 200
    assert 0.75 < values.count(None) / len(values) < 0.87
    assert "" in values
    assert max(record.updated_at for record in records) <= (clock.now - 86_400) * 1000
    assert records != sorted(records, key=lambda record: record.created_at)
    assert records[0].id < 10**7 < 10**11 < records[-1].id


def test_every_readable_type_is_served_as_the_account_holds_it(sb, api):
    for name in sb.account.readable_types():
        records = dict(list(sb.account.records(name).items())[:100])
        wanted = [each["name"] for each in sb.account.properties(name)]
        answer = api.batch(
            sb.account.type_id(name), "read", *({"id": each} for each in records), properties=wanted
        )
        served = {int(each["id"]): each["properties"] for each in answer.json()["results"]}
        assert served == {each.id: each.properties for each in records.values()} != {}


def test_a_cursor_is_a_lower_bound_unless_cursors_are_opaque(sb, api):
    known = sb.account.ids("contacts")
    page = api.get(CONTACTS, after=known[50], limit=3)
    assert ids(page) == known[50:53]
    assert page.json()["paging"]["next"]["after"] == str(known[52] + 1)
    sb.switches.opaque_cursors = True
    assert api.get(CONTACTS, after=known[50]).status_code == 400
    assert ids(api.get(CONTACTS, after=api.get(CONTACTS).json()["paging"]["next"]["after"])) == known[10:20]


@pytest.mark.parametrize(
    ("path", "query", "status", "text"),
    [
        (CONTACTS, {"limit": 101}, 400, "at most 100 objects"),
        (CONTACTS, {"limit": 51, "propertiesWithHistory": "city"}, 400, "at most 50 objects"),
        (CONTACTS, {"properties": "x" * 17_000}, 414, "<html>"),
        ("/crm/objects/2026-09/meetings", {"archived": "true"}, 400, "0-47 (MEETING_EVENT)"),
        ("/crm/objects/2026-09/cars", {}, 400, "Unable to infer object type from: cars"),
        ("/crm/objects/2026-09/0-9999", {}, 400, "Invalid object or event type id"),
        ("/crm/objects/2026-09/carts", {}, 403, "crm.objects.carts.read"),
        ("/crm/objects/2026-09/listings", {}, 400, "not activated"),
        ("/crm/objects/2025-09/contacts", {}, 404, "<html>"),
    ],
)
def test_refusals(api, path, query, status, text):
    response = api.get(path, **query)
    assert response.status_code == status
    assert text in response.text


def test_naming_a_sensitive_property_needs_its_scope(sb, api):
    sb.scopes.remove("crm.objects.contacts.sensitive.read")
    assert api.get(CONTACTS, properties="email,passport_number").status_code == 403
    assert "passport_number" not in api.get("/crm/v3/properties/contacts").text
    assert "passport_number" in api.get("/crm/v3/properties/contacts", dataSensitivity="sensitive").text


@pytest.mark.parametrize("keeps_id", [False, True])
def test_merged_ids_read_as_the_survivor_which_has_their_links(sb, api, keeps_id):
    sb.switches.merge_keeps_primary_id = keeps_id
    account = sb.account
    a, b, c = (account.create("contacts", {"email": f"{name}@example.com"}) for name in "abc")
    company = account.create("companies", {})
    account.link("contacts", a, "companies", company, primary=True)
    survivor = account.merge("contacts", c, account.merge("contacts", b, a))

    answer = api.batch("contacts", "read", {"id": str(a)}, properties=["hs_merged_object_ids"])
    assert (answer.status_code, ids(answer), survivor == c) == (200, [survivor], keeps_id)
    assert {str(a), str(b)} < set(
        answer.json()["results"][0]["properties"]["hs_merged_object_ids"].split(";")
    )
    assert {(link[2], link[4]) for link in account.links("companies") if link[0] == company} == {
        (survivor, 2),
        (survivor, 280),
    }
    assert ids(api.batch("contacts", "read", {"id": "a@example.com"}, idProperty="email")) == [survivor]


def test_the_recycle_bin_holds_archived_records_for_90_days_and_erased_ones_never(sb, api, clock):
    archived, erased = sb.account.ids("contacts")[:2]
    sb.account.archive("contacts", archived)
    sb.account.erase("contacts", erased)
    assert ids(api.get(CONTACTS, archived="true")) == [archived]
    answer = api.batch("contacts", "read", {"id": str(archived)}, {"id": str(erased)})
    assert (answer.status_code, answer.json()["errors"][0]["context"]["ids"]) == (
        207,
        [str(archived), str(erased)],
    )
    clock.now += 91 * 86_400
    assert ids(api.get(CONTACTS, archived="true")) == []


def test_restoring_brings_back_the_record_and_its_links(sb):
    before = sb.account.records("deals"), sb.account.links("companies")
    for deal in sb.account.ids("deals"):
        sb.account.archive("deals", deal)
    assert all(link[1] != "deals" for link in sb.account.links("companies"))
    for deal in sb.account.archived_ids("deals"):
        sb.account.restore("deals", deal)
    assert (sb.account.records("deals"), sb.account.links("companies")) == before


def test_computed_values_change_and_tick_while_the_date_stands(sb, clock):
    contact = sb.account.ids("contacts")[0]
    before = sb.account.record("contacts", contact)
    clock.now += 3
    sb.account.set_computed("contacts", contact, "score_formula", "66")
    after = sb.account.record("contacts", contact)
    assert int(after.properties["hs_time_in_lead"]) - int(before.properties["hs_time_in_lead"]) == 3000
    assert (after.properties["score_formula"], after.updated_at) == ("66", before.updated_at)


def test_a_property_that_is_removed_and_added_again_is_empty(sb):
    sb.account.update("contacts", sb.account.ids("contacts")[0], {"city": "Bergen"})
    sb.account.remove_property("contacts", "city")
    sb.account.add_property("contacts", "city")
    assert {each.properties["city"] for each in sb.account.records("contacts").values()} == {None}


def test_links_are_paged_per_record(sb, api):
    sb.switches.association_page_size = 80
    company, lonely = (sb.account.create("companies", {}) for _ in "12")
    for contact in sb.account.ids("contacts"):
        sb.account.link("companies", company, "contacts", contact)
    path = "/crm/associations/2026-09/companies/contacts/batch/read"
    found, cursor = [], {}
    for _ in range(3):
        answer = api.post(path, inputs=[{"id": str(company), **cursor}, {"id": str(lonely)}]).json()
        found += [each["toObjectId"] for each in answer["results"][0]["to"]]
        cursor = answer["results"][0].get("paging", {}).get("next")
    assert (found, cursor) == (sb.account.ids("contacts"), None)
    assert answer["errors"][0]["context"]["fromObjectId"] == [str(lonely)]


def test_forms_of_other_types_must_be_asked_for(sb, api):
    assert {each["formType"] for each in api.get("/marketing/v3/forms").json()["results"]} == {"hubspot"}
    assert api.get("/marketing/v3/forms", formTypes="all").json()["results"] == sb.account.forms


def test_a_new_submission_does_not_shift_the_later_pages(sb, api):
    form = sb.account.forms[0]["id"]
    path, expected = f"/form-integrations/v1/submissions/forms/{form}", sb.account.submissions.of(form)
    first = api.get(path, limit=2).json()
    sb.account.submissions.add(form, {"email": "new@example.com"})
    rest = api.get(path, limit=50, after=first["paging"]["next"]["after"]).json()
    assert first["results"] + rest["results"] == expected


def test_the_list_can_omit_a_record_that_other_reads_have(sb, api):
    first = sb.account.ids("contacts")[0]
    sb.account.omit_from_list("contacts", first)
    assert ids(api.get(CONTACTS)) == sb.account.ids("contacts")[1:11]
    assert ids(api.batch("contacts", "read", {"id": first})) == [first]
    assert first in ids(api.search("contacts"))
