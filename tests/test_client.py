"""The client's pacing, retries and messages, as a sync shows them."""

import os

import httpx2
import pytest

import crmferry
from crmferry import runtime
from crmferry.sandbox import Fault
from tests.support import copy
from tests.support.world import DAY


@pytest.mark.parametrize(
    "kind", ["500", "502_html", "503", "429", "423", "reset", "cut_off", "hang", "html_200"]
)
def test_a_passing_fault_is_retried(make_world, kind):
    world = make_world(contacts=250, others=False)
    world.sandbox.inject(Fault(kind, path="/objects/", after=1, times=3))
    world.sync(tables="contacts")
    copy.assert_records_exact(world, "contacts")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("503", r"503 .*correlation id [0-9a-f-]+"),
        ("reset", "No usable answer"),
        ("html_200", "text/html.* not HubSpot's JSON"),
        ("429", "Another program is using up"),
        ("477", "another data centre"),
    ],
)
def test_a_dead_service_ends_the_run_and_says_why(make_world, kind, message):
    world = make_world(contacts=250, others=False)
    world.sandbox.inject(Fault(kind, after=4, times=None))
    began = world.clock()
    with pytest.raises(crmferry.UnavailableError, match=message) as caught:
        world.sync(tables="contacts")
    assert world.clock() - began < 20 * 60
    assert caught.value.api_calls == world.sandbox.call_count


@pytest.mark.parametrize("opaque", [False, True])
def test_a_cursor_that_repeats_cannot_spin_or_lose_records(make_world, opaque):
    world = make_world(contacts=350, others=False, switches={"opaque_cursors": opaque})
    world.sandbox.inject(Fault("stuck_cursor", times=None))
    with pytest.raises(crmferry.IncompleteError, match="does not move forward"):
        world.sync(tables="contacts")
    world.sandbox.clear_faults()
    world.sync(tables="contacts")
    copy.assert_records_exact(world, "contacts")


def test_a_wrong_key_is_named_but_not_shown(make_world):
    world = make_world()
    os.environ["HUBSPOT_TOKEN"] = "pat-na1-wrong"
    with pytest.raises(crmferry.AuthenticationError, match="Service keys") as caught:
        world.sync()
    assert "pat-na1-wrong" not in str(caught.value)


@pytest.mark.parametrize(
    "url", ["http://example.com", "ftp://127.0.0.1", "api.example.com", "http://127.0.0.1:x"]
)
def test_the_key_never_travels_in_the_clear(make_world, url):
    world = make_world()
    os.environ["HUBSPOT_API_URL"] = url
    with pytest.raises(crmferry.UsageError, match="HUBSPOT_API_URL must be"):
        world.sync()


def test_another_program_on_the_same_key_is_left_room(make_world):
    world = make_world(contacts=8000, others=False, contact_properties=41, latency=0.25)
    last = world.clock()

    def other_program(request):
        nonlocal last
        if calls := int((world.clock() - last) * 15):
            world.sandbox.spend(min(calls, 150))
            last = world.clock()

    world.sandbox.before_call = other_program
    summary = world.sync(tables="contacts")
    assert copy.ids(world, "contacts") == world.account.ids("contacts")
    assert summary.rate_limited <= summary.api_calls * 0.05


def test_a_run_stops_at_the_reserve_and_the_next_day_finishes(make_world):
    world = make_world(contacts=5000, others=False, contact_properties=41)
    world.sandbox.spend(world.sandbox.daily_remaining - 125_000 - 25, daily_only=True)
    with pytest.raises(crmferry.QuotaError, match="Run it again after 2027-01-04 00:00") as caught:
        world.sync(tables="contacts")
    assert caught.value.exit_code == 75
    assert 125_000 <= world.sandbox.daily_remaining < 125_020
    assert 0 < len(copy.ids(world, "contacts")) < 5000
    world.wait(DAY)
    world.sync(tables="contacts")
    assert copy.ids(world, "contacts") == world.account.ids("contacts")


def test_half_an_emoji_does_not_cost_the_page(make_world):
    world = make_world(contacts=0, others=False)
    record = world.account.create("notes", {"hs_note_body": "cut HALF, whole 😀, typed \\ud83d"})

    class Cutting(httpx2.AsyncBaseTransport):
        async def handle_async_request(self, request):
            answer = await world.sandbox.transport().handle_async_request(request)
            body = (await answer.aread()).replace(b"HALF", rb"\ud83d")
            return httpx2.Response(answer.status_code, content=body)

    with runtime.using(transport=Cutting):
        world.sync(tables="notes")
    assert copy.cell(world, "notes", record, "hs_note_body") == "cut \ufffd, whole 😀, typed \\ud83d"
