import pytest

import crmferry
from tests.support import copy

TABLES = "contact*,compan*,owners,properties"


@pytest.fixture(params=[{}, {"opaque_cursors": True}], ids=str)
def world(make_world, request):
    world = make_world(
        contacts=450, counts={"companies": 30}, others=False, odd_values=0.05, switches=request.param
    )
    world.sync(tables=TABLES)
    world.wait(60)
    return world


def found(summary, table):
    return {(each.kind, *each.key.values(), *each.columns) for each in summary.tables[table].differences}


def test_a_fresh_copy_has_no_differences(world):
    summary = world.audit()
    assert (summary.differences, summary.needs_attention) == (0, False)
    assert summary.tables["contacts"].checked == 450
    assert summary.tables["contact_associations"].checked == len(world.account.links("contacts"))


@pytest.mark.slow
def test_an_audit_names_each_difference_and_repair_mends_them(world):
    a, b, c, d, e = world.account.ids("contacts")[:5]
    [link] = copy.sql(
        world, "SELECT from_id, to_table, to_id, category, type_id FROM company_associations LIMIT 1"
    )
    copy.sql(
        world,
        "ALTER TABLE contacts ADD COLUMN mine TEXT;"
        f"UPDATE contacts SET city = 'Wrong', createdate = NULL WHERE id = {a}; DELETE FROM contacts WHERE id = {b};"
        f"INSERT INTO contacts (id) VALUES (1); INSERT INTO contacts FROM contacts WHERE id = {d};"
        f"UPDATE contacts SET _updated_at = '2030-01-01' WHERE id = {e}; UPDATE owners SET email = 'x';"
        f"DELETE FROM company_associations WHERE (from_id, to_table, to_id, category, type_id) = {link}",
    )
    world.account.set_silently("contacts", c, {"city": "No date moved"})
    before = copy.sql(world, "FROM contacts ORDER BY ALL")

    summary = world.audit()
    assert summary.needs_attention
    assert {(*each[:2], frozenset(each[2:])) for each in found(summary, "contacts")} == {
        ("different", a, frozenset({"city", "createdate"})),
        ("missing", b, frozenset()),
        ("different", c, frozenset({"city"})),
        ("different", d, frozenset({"id"})),
        ("different", e, frozenset({"_updated_at"})),
        ("extra", 1, frozenset()),
    }
    assert found(summary, "company_associations") == {("missing", *link)}
    assert summary.tables["owners"].different == len(world.account.owners)
    assert copy.sql(world, "FROM contacts ORDER BY ALL") == before

    assert not world.audit(repair=True).needs_attention
    copy.assert_exact(world, "contacts", "companies")
    assert world.audit().differences == 0


def test_changes_since_the_last_sync_are_pending(world):
    account = world.account
    a, b, c, d = account.ids("contacts")[:4]
    account.update("contacts", a, {"city": "Moved"})
    account.archive("contacts", b)
    account.merge("contacts", c, d)
    account.link("contacts", account.create("contacts", {}), "companies", account.ids("companies")[0])
    summary = world.audit()
    assert summary.differences == 0
    assert summary.tables["contacts"].pending == 6


def test_an_audit_can_be_limited_to_tables_that_the_copy_has(world):
    assert list(world.audit(tables="contact_associations").tables) == ["contact_associations"]
    with pytest.raises(crmferry.UsageError, match="no table deals"):
        world.audit(tables="deals")
