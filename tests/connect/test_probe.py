import re

import pytest

import crmferry
from tests.support.pushing import writes


def failing(summary):
    return [finding.behaviour for finding in summary.findings if finding.holds is False]


def test_the_probe_is_read_only_short_and_free_of_the_accounts_data(make_world, cli):
    world = make_world(contacts=10_050, portal_id=987_654)
    code, out, _ = cli("check", "--probe")
    assert (code, writes(world.sandbox.calls), world.sandbox.call_count < 48) == (0, [], True)
    assert (" NO " in out, "cannot tell" in out) == (False, False)
    assert not re.search(r"@|\d{5}", out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("switch", "behaviour"),
    [
        ({"opaque_cursors": True}, "start at any id"),
        ({"search_values": "no_computed"}, "same values"),
        ({"search_body_limit": 500}, "same values"),
        ({"search_total_cap": 10_000}, "past 10,000"),
        ({"batch_read_property_limit": 55}, "every property name"),
        ({"batch_read_archived_meetings": False}, "Archived meetings"),
        ({"daily_headers": False}, "daily quota"),
        ({"token_info": False}, "scopes"),
    ],
    ids=str,
)
def test_the_probe_finds_each_behaviour_that_differs(make_world, switch, behaviour):
    make_world(contacts=10_050, others=False, switches=switch)
    [found] = failing(crmferry.probe())
    assert behaviour in found
