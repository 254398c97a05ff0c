import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest

import crmferry
from crmferry.sandbox import Fault
from tests.support import copy
from tests.support.world import DAY


@pytest.mark.slow
def test_every_readable_table_is_copied(make_world):
    world = make_world(contacts=400, odd_values=0.05)
    summary = world.sync()

    copy.assert_exact(world)
    assert summary.tables["contacts"].rows == 400
    assert summary.rate_limited == 0
    assert summary.api_calls == world.sandbox.call_count
    assert summary.skipped["carts"].scopes == ["crm.objects.carts.read"]
    assert "carts" not in copy.tables(world)
    assert not summary.needs_attention
    owners = copy.sql(world, "SELECT id, archived FROM owners")
    assert sorted(owners) == sorted((owner["id"], owner["archived"]) for owner in world.account.owners)
    assert any(archived for _, archived in owners)
    assert len(copy.sql(world, "SELECT DISTINCT form_type FROM forms")) > 1
    assert copy.sql(world, "SELECT count(*) FROM subscription_types") == [
        (len(world.account.subscription_types),)
    ]
    assert copy.sql(world, "SELECT count(*) FROM deals JOIN deal_pipeline_stages s ON s.id = dealstage") == [
        (len(world.account.ids("deals")),)
    ]
    assert copy.sql(world, "SELECT account_id, rows FROM sync_status WHERE table_name = 'contacts'") == [
        (42, 400)
    ]
    described = "SELECT column_name, type FROM properties WHERE table_name = 'deals' AND name = 'amount'"
    assert copy.sql(world, described) == [("amount", "number")]
    assert copy.sql(
        world, "SELECT 1 FROM property_options WHERE property = 'lifecyclestage' AND value = 'lead'"
    )
    for table in copy.tables(world):
        assert table.startswith("_crmferry_") or "_synced_at" in copy.column_types(world, table)


@pytest.mark.slow
@pytest.mark.parametrize(
    "switches",
    [
        {},
        {"opaque_cursors": True},
        {"search_values": "no_computed"},
        {"search_values": "stale", "opaque_cursors": True},
        {"search_body_limit": 600, "search_total_cap": 10_000},
        {"unset_omitted": True, "dates_as_epoch": True, "rate_headers": False, "daily_headers": False},
        {"batch_read_property_limit": 55, "search_body_limit": 600},
    ],
    ids=str,
)
def test_a_load_is_exact_under_each_uncertain_behaviour(make_world, switches):
    world = make_world(contacts=4000, others=False, switches=switches, latency=0.25)
    summary = world.sync(tables="contacts")
    copy.assert_records_exact(world, "contacts")
    assert summary.rate_limited == 0


@pytest.mark.slow
def test_a_wide_table_survives_everything_at_once(make_world):
    world = make_world(
        contacts=700,
        others=False,
        contact_properties=1500,
        long_names=True,
        odd_values=0.1,
        url_limit=8000,
        fail_rate=0.1,
        switches={"opaque_cursors": True},
    )
    summary = world.sync(tables="contacts")
    copy.assert_records_exact(world, "contacts")
    assert summary.tables["contacts"].odd_values > 0


@pytest.mark.slow
def test_1700_filled_long_named_properties_are_stored_without_a_414(make_world):
    world = make_world(contacts=120, others=False, contact_properties=1700, long_names=True, fill=1)
    world.sync(tables="contacts")
    copy.assert_records_exact(world, "contacts")
    assert world.sandbox.statuses[414] == 0


@pytest.mark.slow
def test_a_url_limit_is_met_once_and_remembered(make_world):
    world = make_world(contacts=1500, others=False, contact_properties=400, url_limit=4000)
    world.sync(tables="contacts")
    copy.assert_records_exact(world, "contacts")
    assert world.sandbox.statuses[414] == 1


@pytest.mark.slow
def test_a_large_load_spends_both_budgets_and_reads_each_record_about_once(make_world):
    world = make_world(contacts=30_000, others=False, contact_properties=41, latency=0.25, tier="free")
    summary = world.sync(tables="contacts")
    assert copy.ids(world, "contacts") == world.account.ids("contacts")
    searched = sum(call.records for call in world.sandbox.calls if call.path.endswith("/search"))
    assert searched > 10_000
    assert sum(call.records for call in world.sandbox.calls) < 33_000
    assert summary.rate_limited == 0


def test_values_are_typed_and_odd_ones_kept(make_world):
    world = make_world(contacts=0, others=False)
    account = world.account
    for name, type_ in {"n": "number", "d": "date", "t": "datetime", "b": "bool", "s": "string"}.items():
        account.add_property("contacts", name, type_)
    odd = account.create("contacts", {"n": "12;34", "d": "soon", "t": "1767225600000", "b": "true", "s": ""})
    exact = account.create("contacts", {"n": "12345678901234567.89", "b": "false", "s": "00123"})
    huge = account.create("contacts", {"n": "1E30"})
    tiny = account.create("contacts", {"n": "1e-12", "b": "true;false"})

    summary = world.sync(tables="contacts")

    rows = {
        row.pop("id"): row for row in copy.dicts(world, "SELECT id, n, d, t, b, s, _unparsed FROM contacts")
    }
    assert json.loads(rows[odd].pop("_unparsed")) == {"n": "12;34", "d": "soon"}
    assert rows[odd] == {"n": None, "d": None, "t": datetime(2026, 1, 1, tzinfo=UTC), "b": True, "s": None}
    assert rows[exact] == {
        **dict.fromkeys(rows[exact]),
        "n": Decimal("12345678901234567.89"),
        "b": False,
        "s": "00123",
    }
    assert (rows[huge]["b"], json.loads(rows[huge]["_unparsed"])) == (None, {"n": "1E30"})
    assert json.loads(rows[tiny]["_unparsed"]) == {"n": "1e-12", "b": "true;false"}
    assert summary.tables["contacts"].odd_values == 5
    types = copy.column_types(world, "contacts")
    assert [types[name] for name in ("id", "hs_object_id", "associatedcompanyid", "n", "d", "t", "b")] == [
        *["BIGINT"] * 3,
        *("DECIMAL(38,9)", "DATE", "TIMESTAMP WITH TIME ZONE", "BOOLEAN"),
    ]


def test_awkward_property_names_get_stable_substitutes(make_world):
    world = make_world(contacts=0, others=False)
    names = ["id", "_synced_at", 'a"b; DROP TABLE x', "Shade", "shade", "x" * 63 + "a", "x" * 63 + "b"]
    for name in names:
        world.account.add_property("contacts", name)
    record = world.account.create("contacts", {name: f"value of {name}" for name in names})
    query = "SELECT name, column_name FROM properties WHERE table_name = 'contacts'"

    world.sync(tables="contacts,properties")
    columns = dict(copy.sql(world, query))
    [row] = copy.dicts(world, "SELECT * FROM contacts")
    assert row["id"] == record
    assert [row[columns[name]] for name in names] == [f"value of {name}" for name in names]

    world.destination = str(world.folder / "second.duckdb")
    world.sync(tables="contacts,properties")
    assert dict(copy.sql(world, query)) == columns


def test_a_deal_has_the_type_and_label_of_each_link(make_world):
    world = make_world(contacts=0, counts={"companies": 2, "deals": 0}, others=False)
    first, second = world.account.ids("companies")
    deal = world.account.create("deals", {"dealname": "Two companies"})
    world.account.link("deals", deal, "companies", first, primary=True)
    world.account.link("deals", deal, "companies", second)
    world.sync(tables="deal_associations")
    assert set(copy.sql(world, "SELECT to_id, type_id, label FROM deal_associations")) == {
        (first, 5, "Primary"),
        (first, 341, None),
        (second, 341, None),
    }
    assert "deals" not in copy.tables(world)


@pytest.mark.parametrize("impossible_pair", ["empty", "400"])
def test_a_company_with_1200_contacts_has_them_all_from_both_sides(make_world, impossible_pair):
    world = make_world(
        contacts=1200,
        counts={"companies": 1, "products": 2},
        others=False,
        switches={"impossible_pair": impossible_pair},
    )
    [company] = world.account.ids("companies")
    for contact in world.account.ids("contacts"):
        world.account.link("contacts", contact, "companies", company)
    world.sync(tables="contact*,compan*")
    copy.assert_links_exact(world, "contacts", "companies")
    assert copy.sql(world, "SELECT count(DISTINCT to_id) FROM company_associations") == [(1200,)]


@pytest.mark.slow
@pytest.mark.parametrize("switches", [{}, {"opaque_cursors": True}], ids=str)
def test_a_load_killed_at_60_percent_resumes_with_the_rest(make_world, switches):
    world = make_world(contacts=20_000, others=False, contact_properties=41, latency=1.0, switches=switches)

    def kill_at_60_percent(request):
        if sum(call.records for call in world.sandbox.calls) > 12_000:
            world.kill()

    world.sandbox.before_call = kill_at_60_percent
    with world.cut_short():
        world.sync(tables="contacts", mode="initial", connections=4)
    world.sandbox.before_call = None
    held = copy.ids(world, "contacts")
    assert 9_000 < len(held) < 13_000
    world.account.update("contacts", held[0], {"city": "Edited while stopped"})
    world.wait(DAY)

    with world.watching() as calls:
        world.sync(tables="contacts", mode="initial")
    assert sum(call.records for call in calls) < 20_000 - len(held) + 2_000
    assert copy.ids(world, "contacts") == world.account.ids("contacts")

    world.sync(tables="contacts", sweep="off")
    assert copy.cell(world, "contacts", held[0], "city") == "Edited while stopped"


def test_a_finished_load_run_again_reads_no_records(make_world):
    world = make_world(contacts=500, others=False)
    world.sync(tables="contacts", mode="initial")
    with world.watching() as calls:
        world.sync(tables="contacts", mode="initial")
    assert sum(call.records for call in calls if "/objects/" in call.path) <= 1
    assert copy.ids(world, "contacts") == world.account.ids("contacts")


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "connections"), [(0, 1), (1, 20), (50, 1), (10, 2)])
def test_no_mix_of_workers_and_connections_stalls(make_world, workers, connections):
    world = make_world(contacts=1500, counts={"deals": 600, "companies": 50}, others=False)
    world.sync(tables="contact*,deal*,companies", workers=workers, connections=connections)
    copy.assert_exact(world, "contacts", "deals")


def test_a_table_of_the_users_is_never_touched(make_world):
    world = make_world(contacts=10)
    copy.sql(world, "CREATE TABLE Deals AS SELECT 1 AS id, 'mine' AS note")
    with pytest.raises(crmferry.UsageError, match="deals that crmferry did not create"):
        world.sync()
    assert copy.tables(world) == {"Deals"}
    world.sync(exclude="deals")
    assert copy.sql(world, "FROM deals") == [(1, "mine")]


def test_a_key_of_another_account_is_refused(make_world):
    first = make_world(contacts=10, others=False)
    first.sync(tables="contacts")
    before = copy.sql(first, "FROM contacts"), copy.sql(first, "FROM _crmferry_state")
    other = make_world(contacts=20, others=False, portal_id=43, seed=1)
    with pytest.raises(crmferry.UsageError, match="account 42, but this key belongs to account 43"):
        other.sync(tables="contacts")
    with pytest.raises(crmferry.UsageError, match="account 43, not to 7"):
        other.sync(account=7)
    assert (copy.sql(first, "FROM contacts"), copy.sql(first, "FROM _crmferry_state")) == before


def test_one_table_that_keeps_failing_does_not_cost_the_others(make_world):
    world = make_world(contacts=300, counts={"deals": 300}, others=False)
    world.sandbox.inject(Fault("500", path="/objects/2026-09/0-3", after=1, times=None))
    with pytest.raises(crmferry.IncompleteError, match=r"Cannot read deals: .*500") as caught:
        world.sync(tables="contacts,deals")
    assert list(caught.value.summary.failed) == ["deals"]
    copy.assert_records_exact(world, "contacts")


def test_a_copy_from_a_later_format_is_refused(make_world):
    world = make_world(contacts=1, others=False)
    world.sync(tables="contacts")
    copy.sql(world, "UPDATE _crmferry_state SET value = '99' WHERE key = 'format'")
    with pytest.raises(crmferry.UsageError, match="Upgrade crmferry"):
        world.sync()


def test_a_type_that_always_fails_costs_only_itself(make_world):
    world = make_world(contacts=20, counts={"companies": 5}, others=False)
    world.sandbox.inject(Fault("500", path="/0-84", times=None))
    with pytest.raises(crmferry.IncompleteError, match="Cannot read discounts"):
        world.sync(tables="contact*,discount*")
    found = world.sync(tables="contact*,properties").completeness
    assert {name: each.state for name, each in found.items() if "0-84" in each.reason} == {
        "contact_associations": "partial",
        "properties": "partial",
    }
    copy.assert_exact(world, "contacts")
    assert copy.sql(world, "SELECT DISTINCT to_table FROM contact_associations") == [("companies",)]
    world.sandbox.clear_faults()
    assert not world.sync(tables="contact*,properties").needs_attention


@pytest.mark.slow
def test_half_a_gigabyte_of_the_longest_texts_fits_in_duckdb(make_world):
    world = make_world(contacts=0, others=False)
    for number in range(1300):
        text = f"{number}{'語' * 65_000}"
        world.account.create(
            "emails", {"hs_timestamp": "2026-01-01T00:00:00Z", "hs_email_html": text, "hs_email_text": text}
        )
    assert world.sync(tables="emails").tables["emails"].inserted == 1300
    assert world.audit().differences == 0
