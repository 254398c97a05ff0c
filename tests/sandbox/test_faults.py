"""Faults, in process and over a real socket."""

from contextlib import suppress

import httpx2
import pytest

from crmferry.sandbox import Answer, Fault, Sandbox

OWNERS = "/crm/owners/2026-09"
NOTE = {"properties": {"hs_timestamp": "2027-01-02T00:00:00Z"}}
BROKEN = [("reset", httpx2.ReadError), ("cut_off", httpx2.RemoteProtocolError), ("hang", httpx2.ReadTimeout)]


@pytest.mark.parametrize(
    ("kind", "status"),
    [
        ("500", 500),
        ("502_html", 502),
        ("503", 503),
        ("429", 429),
        ("423", 423),
        ("477", 477),
        ("html_200", 200),
    ],
)
def test_a_fault_strikes_the_matching_calls_in_its_turn(sb, api, kind, status):
    sb.inject(Fault(kind, path="owners", times=2, after=1))
    api.get("/marketing/v3/forms")
    answers = [api.get(OWNERS) for _ in range(4)]
    assert [each.status_code for each in answers] == [200, status, status, 200]
    assert answers[1].text.startswith("<html>") == ("html" in kind)


@pytest.mark.parametrize(("kind", "error"), BROKEN)
def test_the_transport_fails_as_a_socket_does(sb, api, kind, error):
    sb.inject(Fault(kind, times=2))
    with pytest.raises(error):
        api.call("GET", OWNERS, timeout=0.01)
    headers = {"Authorization": f"Bearer {sb.token}"}
    with sb.serve() as url, httpx2.Client(base_url=url, headers=headers, trust_env=False) as client:
        with pytest.raises(error):
            client.get(OWNERS, timeout=httpx2.Timeout(5, read=0.05 if kind == "hang" else 5))
        assert client.get(OWNERS).headers["Content-Encoding"] == "gzip"


def test_a_write_can_be_applied_though_its_answer_is_lost(sb, api):
    before = len(sb.account.ids("notes"))
    sb.inject(Fault("lost_answer"))
    sb.inject(Fault("503_after_write"))
    sb.inject(Fault("503"))
    with pytest.raises(httpx2.ReadError):
        api.batch("notes", "create", NOTE)
    assert [api.batch("notes", "create", NOTE).status_code for _ in "12"] == [503, 503]
    assert len(sb.account.ids("notes")) == before + 2


def test_a_dropped_row_is_neither_written_nor_reported(sb, api):
    before = len(sb.account.ids("notes"))
    sb.inject(Fault("drops_row"))
    assert api.batch("notes", "create", NOTE, NOTE).status_code == 201
    assert (sb.calls[-1].records, len(sb.account.ids("notes"))) == (1, before + 1)


def test_a_stuck_cursor_comes_back_unchanged(sb, api):
    sb.inject(Fault("stuck_cursor", times=None))
    assert api.get("/crm/v3/objects/contacts", after="7").json()["paging"]["next"]["after"] == "7"
    sb.clear_faults()
    assert api.get("/crm/v3/objects/contacts", after="7").json()["paging"]["next"]["after"] != "7"


@pytest.mark.parametrize(
    ("answer", "content", "content_type"),
    [
        (Answer(404), b"", None),
        (Answer(404, "<p>Gone</p>"), b"<p>Gone</p>", "text/html;charset=utf-8"),
        (Answer(418, b"\xff", "text/plain"), b"\xff", "text/plain"),
        (Answer(403, {"why": []}), b'{"why":[]}', "application/json;charset=utf-8"),
        (Answer(200, {"results": 7}), b'{"results":7}', "application/json;charset=utf-8"),
    ],
)
def test_any_answer_can_be_given(sb, api, answer, content, content_type):
    sb.inject(Fault(answer))
    got = api.get(OWNERS)
    assert (got.status_code, got.content) == (answer.status, content)
    assert got.headers.get("Content-Type") == content_type


def test_a_fault_can_choose_its_calls(sb, api):
    odd = Answer(500, headers={"Retry-After": "3"})
    sb.inject(Fault(odd, times=None, method="GET", when=lambda request: request.number("limit", 0) > 50))
    assert api.get(OWNERS, limit=51).headers["Retry-After"] == "3"
    assert api.get(OWNERS, limit=50).status_code == 200
    assert api.call("POST", OWNERS, params={"limit": 51}).status_code == 405


def test_a_rewritten_answer_leaves_the_account_as_it_is(sb, api):
    sb.inject(Fault(Answer(body=lambda true: true["results"][0].update(id=None))))
    sb.inject(Fault(Answer(207, lambda true: true["results"][:1])))
    assert api.get(OWNERS).json()["results"][0]["id"] is None
    second = api.get(OWNERS)
    assert (second.status_code, [each["id"] for each in second.json()]) == (207, ["41"])


@pytest.mark.parametrize("carried_out", [False, True])
def test_an_odd_answer_can_follow_a_write(sb, api, carried_out):
    before = len(sb.account.ids("notes"))
    sb.inject(Fault(Answer(524, carried_out=carried_out)))
    assert api.batch("notes", "create", NOTE).status_code == 524
    assert len(sb.account.ids("notes")) == before + carried_out


def test_random_faults_follow_the_seed(api_of):
    def statuses():
        sb = Sandbox(contacts=0, fail_rate=0.3)
        for _ in range(30):
            with suppress(httpx2.TransportError):
                api_of(sb).get(OWNERS)
        return [call.status for call in sb.calls]

    first = statuses()
    assert first == statuses()
    assert 12 < first.count(200) < 30


def test_before_call_can_change_the_account(sb, api):
    sb.before_call = lambda request: sb.account.owners.clear()
    assert api.get(OWNERS).json() == {"results": []}
