"""Columns whose values change although no record's date moves."""

import pytest

from tests.support import copy
from tests.support.places import place_for
from tests.support.world import HOUR


@pytest.fixture(params=["duckdb", "postgres", "events"])
def place(request, make_world):
    world = make_world(contacts=0, others=False, contact_properties=41)
    world.account.add_property("contacts", "size")
    world.ids = [world.account.create("contacts", {"size": size}) for size in ("7", "large", "")]
    world.wait(3 * HOUR)
    return place_for(request.param, world, request)


def sync(place, **options):
    place.world.wait(3 * HOUR)
    return place.world.sync(tables="contacts", **options)


def stamps(place, table="contacts"):
    return {row["id"]: row["_synced_at"] for row in place.stored(table)}


def test_values_that_no_longer_fit_after_a_retype_go_to_unparsed(place):
    sync(place)
    place.world.account.change_property("contacts", "size", type="number")
    sync(place)
    place.assert_records_exact("contacts")


def test_values_that_do_not_fit_arrive_when_their_property_is_no_longer_excluded(place):
    place.world.account.change_property("contacts", "size", type="number")
    sync(place, exclude_columns="contacts.size")
    sync(place, exclude_columns="")
    place.assert_records_exact("contacts")


@pytest.mark.slow
@pytest.mark.parametrize("type_", ["string", "number"])
def test_a_property_that_is_deleted_and_made_anew_has_only_its_new_values(place, type_):
    world = place.world
    sync(place)
    before = stamps(place)
    world.account.remove_property("contacts", "size")
    world.wait(60)
    world.account.add_property("contacts", "size", type_)
    world.account.set_silently("contacts", world.ids[2], {"size": "3"})
    sync(place)
    place.assert_records_exact("contacts")
    assert all(stamps(place)[id_] > before[id_] for id_ in world.ids)
    assert sync(place).tables["contacts"].schema_changes == []


def test_a_purge_stamps_just_the_rows_that_lose_a_value(make_world):
    world = make_world(contacts=0, others=False, contact_properties=41)
    world.account.add_property("contacts", "size", "number")
    *losing, _ = (world.account.create("contacts", {"size": size}) for size in ("7", "large", ""))
    world.sync(tables="contacts")
    world.sync(tables="contacts", exclude_columns="contacts.size")
    later = "SELECT id FROM contacts WHERE _synced_at > (SELECT min(_synced_at) FROM contacts) ORDER BY id"
    assert copy.sql(world, later) == [(id_,) for id_ in losing]


def test_a_purge_in_a_further_part_stamps_that_part_and_the_table(make_world, request):
    world = make_world(contacts=0, others=False, contact_properties=520)
    place = place_for("postgres", world, request)
    world.account.add_property("contacts", "hs_zodiac")
    losing, other = (world.account.create("contacts", {"hs_zodiac": sign}) for sign in ("Leo", ""))
    sync(place)
    before = stamps(place)
    assert stamps(place, "contacts__2") == before
    sync(place, exclude_columns="contacts.hs_zodiac")
    assert place.sql("SELECT count(hs_zodiac) FROM contacts__2") == [(0,)]
    assert stamps(place) == stamps(place, "contacts__2")
    assert (stamps(place)[losing] > before[losing], stamps(place)[other]) == (True, before[other])
