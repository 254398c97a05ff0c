"""Keys, OAuth and the rate limits."""

from urllib.parse import parse_qsl, urlsplit

import pytest

from crmferry.sandbox import Sandbox

OWNERS = "/crm/owners/2026-09"
REDIRECT = "http://localhost:3000/back"


@pytest.fixture
def sb(clock):
    sb = Sandbox(contacts=5, tier="professional", clock=clock)
    sb.oauth.required_scopes = {"oauth", "crm.objects.owners.read"}
    sb.oauth.optional_scopes = {"forms", "crm.objects.carts.read"}
    return sb


def exchange(api, path="/oauth/2026-09/token", **fields):
    app = api.sandbox.oauth
    return api.call(
        "POST", path, data={"client_id": app.client_id, "client_secret": app.client_secret, **fields}
    )


def authorize(api, **query):
    defaults = {
        "client_id": api.sandbox.oauth.client_id,
        "redirect_uri": REDIRECT,
        "scope": "oauth crm.objects.owners.read",
    }
    return api.get("/oauth/authorize", **defaults | query)


def test_a_wrong_key_gets_401_with_a_correlation_id_and_the_sandboxs_date(api):
    answer = api.call("GET", OWNERS, token="wrong")
    assert (answer.status_code, answer.json()["category"]) == (401, "INVALID_AUTHENTICATION")
    assert answer.json()["correlationId"] == answer.headers["X-HubSpot-Correlation-Id"]
    assert answer.headers["Date"] == "Sat, 02 Jan 2027 14:26:40 GMT"


def test_the_window_rolls(sb, api, clock):
    sb.spend(100)
    clock.now += 6
    sb.spend(89)
    assert api.get(OWNERS).headers["X-HubSpot-RateLimit-Remaining"] == "0"
    assert api.get(OWNERS).json()["policyName"] == "TEN_SECONDLY_ROLLING"
    clock.now += 4
    assert api.get(OWNERS).headers["X-HubSpot-RateLimit-Remaining"] == "99"


def test_search_has_its_own_window_but_shares_the_quota(sb, api):
    sb.spend(190)
    answers = [api.search("contacts") for _ in range(6)]
    assert [each.status_code for each in answers] == [200] * 5 + [429]
    assert answers[-1].json()["policyName"] == "SECONDLY"
    assert "X-HubSpot-RateLimit-Max" not in answers[0].headers
    assert sb.daily_remaining == 625_000 - 195


@pytest.mark.parametrize(("shared", "status"), [(True, 429), (False, 200)])
def test_associations_may_share_the_window(sb, api, shared, status):
    sb.switches.associations_share_window = shared
    sb.spend(190)
    assert api.get("/crm/associations/2026-09/0-1/0-2/labels").status_code == status


def test_the_quota_resets_at_the_accounts_midnight(sb, api, clock):
    sb.switches.retry_after_on_429 = True
    sb.spend(sb.daily_remaining, daily_only=True)
    refusal = api.get(OWNERS)
    assert refusal.json()["policyName"] == "DAILY"
    clock.now += int(refusal.headers["Retry-After"])
    assert api.get(OWNERS).headers["Date"] == "Sun, 03 Jan 2027 05:00:00 GMT"
    assert sb.daily_remaining == 625_000 - 1


def test_an_oauth_code_gives_one_token_that_expires(api, clock):
    back = authorize(api, optional_scope="forms crm.objects.carts.read", state="s").headers["Location"]
    returned = dict(parse_qsl(urlsplit(back).query))
    fields = {"grant_type": "authorization_code", "code": returned["code"], "redirect_uri": REDIRECT}
    tokens = exchange(api, **fields).json()
    assert (returned["state"], tokens["scopes"]) == ("s", ["crm.objects.owners.read", "forms", "oauth"])
    assert exchange(api, **fields).json()["error"] == "invalid_grant"

    token = tokens["access_token"]
    assert api.call("GET", OWNERS, token).headers["X-HubSpot-RateLimit-Max"] == "110"
    assert api.call("GET", "/crm/v3/objects/deals", token).status_code == 403
    assert exchange(api, "/oauth/2026-09/token/introspect", token=token).json()["expires_in"] == 1800
    clock.now += 1875
    assert "expired 75 second(s) ago" in api.call("GET", OWNERS, token).text


@pytest.mark.parametrize(
    "query",
    [
        {"redirect_uri": "http://127.0.0.1:3000"},
        {"client_id": "x"},
        {"scope": "oauth"},
        {"scope": "oauth crm.objects.owners.read forms"},
        {"optional_scope": "crm.lists.read"},
        {"scope": "oauth", "optional_scope": "crm.objects.owners.read"},
    ],
)
def test_the_authorize_page_refuses(api, query):
    assert authorize(api, **query).status_code == 400


def test_an_install_fails_if_the_account_lacks_a_required_scope(sb, api):
    sb.scopes.remove("crm.objects.owners.read")
    assert "This account lacks" in authorize(api).text


def test_the_edge_may_refuse_in_its_own_ways(sb, api):
    sb.switches.malformed_key, sb.switches.long_url = "530", "431"
    assert api.call("GET", OWNERS, token="pat-na1-short").status_code == 530
    assert api.call("GET", OWNERS, token=Sandbox(1, 0).token).status_code == 401
    too_long = api.get(OWNERS, email="x" * 17_000)
    assert (too_long.status_code, too_long.text[:6]) == (431, "<html>")


@pytest.mark.parametrize(("body", "start"), [("json", "{"), ("html", "<"), ("empty", "")])
def test_a_404_may_have_any_body(sb, api, body, start):
    sb.switches.not_found_body = body
    answer = api.get("/crm/lists/2026-09/999/memberships")
    assert (answer.status_code, answer.text[:1]) == (404, start)


def test_the_refusal_of_schemas_names_no_real_scope(sb, api):
    sb.scopes.remove("crm.schemas.custom.read")
    (error,) = api.get("/crm-object-schemas/2026-09/schemas").json()["errors"]
    assert error["context"] == {"requiredGranularScopes": ["custom-object-read"]}


@pytest.mark.parametrize(("counts", "used"), [(False, 0), (True, 31)])
def test_the_daily_usage_may_stay_at_zero(sb, api, counts, used):
    sb.switches.daily_usage_counts = counts
    sb.spend(30)
    (usage,) = api.get("/account-info/2026-09/api-usage/daily/private-apps").json()["results"]
    assert usage["currentUsage"] == used


@pytest.mark.parametrize(("rotate", "second"), [(False, 200), (True, 400)])
def test_refresh_tokens_may_rotate(sb, api, rotate, second):
    sb.switches.rotate_refresh_tokens = rotate
    fields = {"grant_type": "refresh_token", "refresh_token": sb.oauth.new_refresh_token(sb.scopes)}
    assert [exchange(api, **fields).status_code for _ in "12"] == [200, second]
