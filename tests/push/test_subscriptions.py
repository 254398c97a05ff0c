import pytest

import crmferry
from crmferry.sandbox import Fault
from tests.support.pushing import counts, read_csv


@pytest.fixture(
    params=[("professional", False), ("professional", True), ("enterprise", False), ("enterprise", True)],
    ids=str,
)
def world(make_world, request):
    tier, strict = request.param
    switches = {"subscription_errors": strict, "subscribing_lifts_unsubscribe_all": strict}
    world = make_world(contacts=0, others=False, tier=tier, switches=switches)
    world.kind = world.account.subscription_types[0]
    world.status = lambda email: world.account.subscriptions.status(email, int(world.kind["id"])).state
    return world


def test_nobody_who_opted_out_is_resubscribed(world):
    subscriptions, id_ = world.account.subscriptions, int(world.kind["id"])
    subscriptions.set("in@example.com", id_, "SUBSCRIBED")
    subscriptions.set("out@example.com", id_, "UNSUBSCRIBED")
    subscriptions.unsubscribe_all("gone@example.com")
    wishes = [
        ("New+tag", "yes"),
        ("in", "true"),
        ("out", "true"),
        ("gone", "true"),
        ("quiet", "no"),
        ("blank", None),
    ]
    rows = [
        {"email": f"{name}@example.com", "subscription_id": world.kind["name"], "is_subscribed": wish}
        for name, wish in wishes
    ]
    rows.append({"email": "in@example.com", "subscription_id": 999, "is_subscribed": True})
    with pytest.raises(crmferry.UsageError, match=r"unsubscribe.*--yes"):
        world.push("subscriptions", rows)
    world.sandbox.inject(Fault("lost_answer", path="tag"))

    world.push("subscriptions", rows, yes=True, results="results.csv")

    results = read_csv("results.csv")
    assert [row["_status"] for row in results] == [
        "updated",
        "unchanged",
        "rejected",
        "rejected",
        "updated",
        "rejected",
        "rejected",
    ]
    assert f"{id_} ({world.kind['name']})" in results[-1]["_message"]
    assert [world.status(f"{name}@example.com") for name in ("new+tag", "out", "quiet")] == [
        "SUBSCRIBED",
        "UNSUBSCRIBED",
        "UNSUBSCRIBED",
    ]
    assert subscriptions.unsubscribed_from_all("gone@example.com")
    assert "cannot be undone" in world.undo().irreversible[0]


def test_an_opt_out_is_not_overruled_by_a_later_row(world):
    rows = [
        {"email": "a@example.com", "subscription_id": world.kind["id"], "is_subscribed": wish}
        for wish in ("no", "yes")
    ]
    assert counts(world.push("subscriptions", rows, yes=True)) == {"updated": 1, "rejected": 1}
    assert world.status("a@example.com") == "UNSUBSCRIBED"
