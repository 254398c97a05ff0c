import pytest

import crmferry
from tests.support import copy
from tests.support.world import HOUR


@pytest.fixture
def world(make_world):
    world = make_world(contacts=2000, others=False, contact_properties=41)
    world.account.add_property("contacts", "size", "number")
    world.first, world.second = world.account.ids("contacts")[:2]
    world.account.update("contacts", world.first, {"size": "7"})
    world.account.update("contacts", world.second, {"size": "large"})
    world.wait(2 * HOUR)
    world.sync(tables="contacts")
    return world


def sync(world, **options):
    return world.sync(tables="contacts", sweep="off", **options)


def test_a_new_property_is_added_and_filled_without_a_reload(world):
    world.account.add_property("contacts", "shade")
    world.account.set_silently("contacts", world.first, {"shade": "teal"})
    summary = sync(world)
    assert summary.tables["contacts"].schema_changes == ["added shade"]
    assert summary.api_calls < 12
    copy.assert_records_exact(world, "contacts")


def test_a_new_formula_is_filled_although_search_cannot_find_it(world):
    world.sandbox.switches.search_values = "no_computed"
    world.account.add_property("contacts", "twice", "number", computed=True)
    world.account.set_computed("contacts", world.first, "twice", "14")
    sync(world)
    assert copy.cell(world, "contacts", world.first, "twice") == 14


def test_a_retyped_property_is_reread_and_the_users_work_survives(world):
    copy.sql(
        world,
        "ALTER TABLE contacts ADD COLUMN Mine TEXT DEFAULT 'new'; UPDATE contacts SET mine = 'kept';"
        "CREATE UNIQUE INDEX by_id ON contacts (id, size); CREATE VIEW sized AS SELECT id, size, mine FROM contacts",
    )
    world.account.change_property("contacts", "size", type="string")
    world.account.add_property("contacts", "mine")
    created = world.account.create("contacts", {"mine": "HubSpot's"})
    sync(world)
    assert set(copy.sql(world, "SELECT size, mine FROM sized WHERE size IS NOT NULL")) == {
        ("7", "kept"),
        ("large", "kept"),
    }
    assert copy.sql(world, "SELECT count(_unparsed) FROM contacts") == [(0,)]
    assert copy.sql(world, "SELECT index_name FROM duckdb_indexes()") == [("by_id",)]
    [substitute] = [name for name in copy.column_types(world, "contacts") if name.startswith("mine_")]
    assert copy.sql(world, f"SELECT mine, {substitute} FROM contacts WHERE id = {created}") == [
        ("new", "HubSpot's")
    ]


def test_a_removed_property_keeps_its_column_and_values(world):
    world.account.remove_property("contacts", "size")
    for id_ in (world.first, world.second):
        world.account.update("contacts", id_, {"city": "Edited since"})
    sync(world)
    assert copy.sql(
        world, "SELECT size, _unparsed FROM contacts WHERE city = 'Edited since' ORDER BY id"
    ) == [
        (7, None),
        (None, '{"size":"large"}'),
    ]
    assert world.audit().differences == 0


@pytest.mark.parametrize("cause", ["sensitive", "excluded"])
def test_a_property_that_may_no_longer_be_held_is_purged(world, cause):
    if cause == "sensitive":
        world.account.change_property("contacts", "size", sensitivity="sensitive")
    summary = sync(world, exclude_columns="contacts.size" if cause == "excluded" else None)
    assert summary.tables["contacts"].schema_changes == ["purged size"]
    assert copy.sql(world, "SELECT count(size), count(_unparsed) FROM contacts") == [(0, 0)]
    assert sync(world).tables["contacts"].schema_changes == []


def test_a_column_that_the_user_dropped_is_filled_again(world):
    copy.sql(world, "ALTER TABLE contacts DROP COLUMN size")
    sync(world)
    copy.assert_records_exact(world, "contacts")


def test_custom_objects_come_and_go(make_world):
    world = make_world(contacts=5, others=False)
    world.sync(tables="contact*,custom*")
    world.account.add_custom_object("boats", properties={"hull": "string"}, links=("contacts",))
    boat = world.account.create("boats", {"hull": "Oak"})
    world.account.link("boats", boat, "contacts", world.account.ids("contacts")[0])
    world.sync(tables="contact*,custom*")
    assert copy.sql(
        world, "SELECT hull FROM custom_boats JOIN custom_boats_associations ON from_id = id"
    ) == [("Oak",)]
    assert copy.sql(world, "SELECT to_id FROM contact_associations WHERE to_table = 'custom_boats'") == [
        (boat,)
    ]

    world.account.remove_custom_object("boats")
    assert world.sync(tables="contact*,custom*").skipped["custom_boats"].in_copy
    assert copy.ids(world, "custom_boats") == [boat]


def test_without_migration_only_the_users_own_columns_are_filled(make_world):
    world = make_world(contacts=300, others=False)
    copy.sql(
        world, "CREATE TABLE contacts (id BIGINT PRIMARY KEY, Email TEXT, score_formula DOUBLE, note TEXT)"
    )
    summary = world.sync(tables="contacts,deals", migrate_schema=False)
    assert any("contacts lacks" in warning and "firstname" in warning for warning in summary.warnings)
    assert any("deals does not exist" in warning for warning in summary.warnings)

    ids = world.account.ids("contacts")
    copy.sql(world, "UPDATE contacts SET note = 'mine'")
    world.account.update("contacts", ids[0], {"email": "new@example.com"})
    world.account.archive("contacts", ids[1])
    table = world.sync(tables="contacts", migrate_schema=False).tables["contacts"]

    assert (table.updated, table.deleted) == (1, 1)
    expected = {
        (id_, record.properties["email"] or None, "mine")
        for id_, record in world.account.records("contacts").items()
    }
    assert set(copy.sql(world, "SELECT id, email, note FROM contacts")) == expected
    assert {name for name in copy.tables(world) if not name.startswith("_crmferry_")} == {"contacts"}
    assert len(copy.column_types(world, "contacts")) == 4
    assert world.audit().differences == 0
    with pytest.raises(crmferry.UsageError, match="--no-migrate-schema"):
        world.sync(tables="contacts")


def test_a_table_that_the_user_put_in_the_place_of_ours_is_not_touched(world):
    copy.sql(world, "DROP TABLE contacts; CREATE TABLE contacts AS SELECT 1 AS id, 'precious' AS note")
    with pytest.raises(crmferry.UsageError, match="did not create"):
        sync(world)
    assert copy.sql(world, "FROM contacts") == [(1, "precious")]


@pytest.mark.slow
@pytest.mark.parametrize("purge", [{"sensitive": False}, {"exclude_columns": "contacts.size"}], ids=str)
def test_a_removed_property_can_still_be_purged(world, purge):
    world.account.change_property("contacts", "size", sensitivity="sensitive")
    sync(world, sensitive=True)
    world.account.remove_property("contacts", "size")
    sync(world)
    assert copy.sql(world, "SELECT count(size) FROM contacts") == [(1,)]
    sync(world, **purge)
    assert copy.sql(world, "SELECT count(size) FROM contacts") == [(0,)]


def test_excluding_one_tables_column_exposes_no_others(world):
    sync(world, exclude_columns="contacts.email")
    world.sync(tables="contacts,deals", exclude_columns="deals.dealname")
    assert copy.sql(world, "SELECT count(email) FROM contacts") == [(0,)]
    assert "contacts.email is no longer excluded" in sync(world, exclude_columns="contacts.phone").warnings[0]


def test_an_audit_says_what_only_a_sync_can_mend(world):
    world.sync(tables="owners")
    copy.sql(world, "DROP TABLE owners; ALTER TABLE contacts DROP COLUMN firstname")
    world.account.change_property("contacts", "size", sensitivity="sensitive")
    summary = world.audit()
    assert [problem.split()[0] for problem in summary.needs_sync] == [
        "owners",
        "contacts.firstname",
        "contacts.size",
    ]
    assert summary.needs_attention
