"""The client's pacing, retries and messages, as a sync shows them."""

import os

import httpx2
import pytest

import crmferry
from crmferry import runtime
from crmferry.sandbox import Answer, Fault
from tests.support import copy
from tests.support.world import DAY


@pytest.mark.slow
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


def records_asked_for(request):
    body = request.body or {}
    return len(body["inputs"]) if "inputs" in body else int(body.get("limit") or request.query["limit"])


@pytest.mark.slow
@pytest.mark.parametrize(("most", "failure"), [(50, "500"), (7, "502_html"), (30, "hang")])
def test_pages_shrink_until_hubspot_can_give_them(make_world, most, failure):
    world = make_world(contacts=0, others=False, counts={"emails": 450})
    too_large = Fault(
        failure, "/objects/", times=None, when=lambda request: records_asked_for(request) > most
    )
    world.sandbox.inject(too_large)
    world.sync(tables="emails")
    for id_ in world.account.ids("emails")[:120]:
        world.account.update("emails", id_, {"hs_email_subject": "Edited"})
    world.wait(DAY)
    world.sync(tables="emails")
    copy.assert_records_exact(world, "emails")


def test_a_short_outage_leaves_pages_at_their_full_size(make_world):
    world = make_world(contacts=450, others=False, contact_properties=41)
    world.sandbox.inject(Fault("503", "/objects/", after=1, times=5))
    assert crmferry.export("contacts", "out.csv", connections=1, limit=400).rows == 400
    assert [call.records for call in world.sandbox.calls if "/objects/" in call.path][-2:] == [100, 100]


def test_a_malformed_key_is_named_at_once(make_world):
    world = make_world(contacts=0, others=False, switches={"malformed_key": "530"})
    os.environ["HUBSPOT_TOKEN"], began = "not a key", world.clock()
    with pytest.raises(crmferry.AuthenticationError, match="the key: it answered 530"):
        crmferry.export("contacts", "out.csv")
    assert world.clock() - began < 1


def test_a_key_that_is_deleted_in_mid_run_ends_the_run(make_world):
    world = make_world(contacts=250, others=False)
    world.after_calls(3, lambda: setattr(world.sandbox, "token", "another"), "/objects/")
    with pytest.raises(crmferry.AuthenticationError, match="does not accept the key"):
        world.sync(tables="contacts,owners")


def test_an_address_that_is_not_hubspots_is_blamed(make_world):
    make_world(contacts=0, others=False).sandbox.inject(Fault(Answer(404, "<h1>Not here</h1>"), times=None))
    with pytest.raises(crmferry.UnavailableError, match=r"404 Not here.*Check HUBSPOT_API_URL"):
        crmferry.export("contacts", "out.csv")


def test_a_url_that_the_edge_finds_too_long_is_not_needed(make_world):
    world = make_world(contacts=120, others=False, url_limit=600, switches={"long_url": "431"})
    world.sync(tables="contacts")
    copy.assert_records_exact(world, "contacts")
    assert 431 in world.sandbox.statuses


@pytest.mark.parametrize("given", [None, {}, []], ids=str)
def test_records_that_come_without_their_properties_keep_their_values(make_world, given):
    def hollowed(body):
        body["results"] = [each | {"properties": given} for each in body["results"]]

    world = make_world(contacts=5, others=False)
    world.sandbox.inject(Fault(Answer(body=hollowed), "/objects/", times=None, method="GET"))
    world.sync(tables="contacts")
    world.sandbox.inject(Fault(Answer(body=hollowed), "/batch/read", times=None))
    with pytest.raises(crmferry.IncompleteError, match="batch/read cannot be right"):
        world.sync(tables="contacts", mode="resync")
    copy.assert_records_exact(world, "contacts")
