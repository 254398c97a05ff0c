import os
import re
import shutil
import socket
import subprocess
import time
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest

import crmferry
from crmferry.connecting import scopes
from crmferry.connecting.login import login as log_in
from crmferry.errors import DestinationError
from crmferry.hubspot.credentials import DEFAULT_URL, EU_URL, Grant
from crmferry.hubspot.oauth import authorize_url
from crmferry.options.connect import LoginOptions
from crmferry.profiles import store
from crmferry.sandbox import Fault, Switches
from tests.support import copy
from tests.support.processes import served
from tests.support.pushing import STAMP

ROTATING = {"rotate_refresh_tokens": True}


def refreshes(sandbox):
    return [call.status for call in sandbox.calls if call.path.endswith("/token")]


def save_profile(sandbox, url=None):
    app = sandbox.oauth
    grant = Grant(app.client_id, app.client_secret, app.new_refresh_token(sandbox.scopes))
    store.profile("default").create(grant, url or os.environ["HUBSPOT_API_URL"], 42, keyring=True)


def saved_refresh_token():
    slot = store.profile("default")
    return slot.secret(slot.read()).refresh_token


@pytest.mark.parametrize("connections", [1, 20])
def test_a_token_that_expires_in_mid_sync_is_refreshed_once(make_world, use_oauth, connections):
    world = make_world(contacts=900, others=False, contact_properties=41, switches=ROTATING)
    use_oauth(world.sandbox)
    world.after_calls(3, world.sandbox.oauth.expire_access_tokens, "/objects/")
    summary = world.sync(tables="contacts", connections=connections)
    assert copy.ids(world, "contacts") == world.account.ids("contacts")
    assert (refreshes(world.sandbox), 401 in world.sandbox.statuses) == ([200, 200], True)
    assert summary.api_calls == world.sandbox.call_count


def test_a_token_that_expires_in_mid_push_writes_no_row_twice(world, use_oauth):
    use_oauth(world.sandbox)
    notes = [{"hs_note_body": f"Note {n:03}", "hs_timestamp": STAMP} for n in range(350)]
    world.after_calls(1, world.sandbox.oauth.expire_access_tokens, "/batch/create")
    assert world.push("notes", notes, mode="insert", yes=True).created == 350
    assert world.values("notes", "hs_note_body") == [note["hs_note_body"] for note in notes]
    assert any(call.status == 401 and "/batch/create" in call.path for call in world.sandbox.calls)


@pytest.mark.parametrize("life", [1, 4, 1800])
def test_a_token_is_replaced_ahead_of_expiry_and_not_at_every_call(world, use_oauth, life):
    use_oauth(world.sandbox)
    world.sandbox.oauth.lifetime = life
    world.after_calls(20, lambda: world.wait(life * 0.9 - 1 if life > 300 else 0))
    began = world.clock()
    crmferry.check(connections=1, quota_reserve=0)
    assert 401 not in world.sandbox.statuses
    assert 1 <= len(refreshes(world.sandbox)) <= 1 + (world.clock() - began) / (life / 2)
    assert len(refreshes(world.sandbox)) > 1 or world.clock() - began < life / 2 + 0.1
    assert len(refreshes(world.sandbox)) < world.sandbox.call_count / 5


def test_a_token_that_never_works_ends_the_run(world, use_oauth):
    use_oauth(world.sandbox)
    world.sandbox.oauth.lifetime = 0
    with pytest.raises(crmferry.AuthenticationError, match="crmferry login --oauth"):
        crmferry.check()
    assert len(refreshes(world.sandbox)) == 3


@pytest.mark.parametrize("kind", ["429", "503", "reset"])
def test_a_passing_fault_of_the_token_endpoint_is_retried(world, use_oauth, kind):
    use_oauth(world.sandbox)
    world.sandbox.inject(Fault(kind, path="/token", times=2))
    assert crmferry.check().account_id == 42


def test_a_dead_refresh_token_says_to_log_in_again(world):
    save_profile(world.sandbox)
    world.after_calls(6, world.sandbox.oauth.revoke)
    with pytest.raises(
        crmferry.AuthenticationError, match="Log in again with `crmferry login --oauth --profile default`"
    ):
        crmferry.check()
    assert refreshes(world.sandbox) == [200, 400]


def test_wrong_or_missing_variables_are_named(world, use_oauth):
    use_oauth(world.sandbox)
    os.environ["HUBSPOT_CLIENT_SECRET"] = "not-the-secret"
    with pytest.raises(crmferry.AuthenticationError, match="client id or secret"):
        crmferry.check()
    del os.environ["HUBSPOT_CLIENT_SECRET"]
    with pytest.raises(crmferry.UsageError, match="also set HUBSPOT_CLIENT_SECRET"):
        crmferry.check()


@pytest.mark.parametrize("locked", [False, True], ids=["keyring", "file"])
def test_a_rotated_token_is_saved_before_the_next_call(world, vault, locked):
    vault.locked = locked
    world.sandbox.switches = Switches(**ROTATING)
    save_profile(world.sandbox)
    first, seen = saved_refresh_token(), []
    world.after_calls(0, lambda: seen.append(saved_refresh_token()), "/account-info/")
    crmferry.check()
    assert [first] != seen == list(world.sandbox.oauth.refresh_tokens)


def test_an_interrupt_does_not_lose_a_rotated_token(world):
    world.sandbox.switches = Switches(**ROTATING)
    save_profile(world.sandbox)
    with world.cut_short(stop_after=0.02):
        crmferry.check()
    assert (refreshes(world.sandbox), world.sandbox.call_count) == ([200], 1)
    assert crmferry.check().account_id == 42


def test_a_rotated_token_that_cannot_be_saved_is_not_used(world, monkeypatch):
    def full(path):
        raise DestinationError(f"Cannot write {path}: No space left on device.")

    world.sandbox.switches = Switches(**ROTATING)
    save_profile(world.sandbox)
    monkeypatch.setattr(store, "replacing", full)
    with pytest.raises(crmferry.CrmferryError, match=r"could not be saved.*No space.*login --oauth"):
        crmferry.check()
    assert world.sandbox.call_count == 1


def test_the_variables_outlive_a_rotation(world, use_oauth):
    world.sandbox.switches = Switches(**ROTATING)
    use_oauth(world.sandbox)
    assert [crmferry.check().account_id for _ in range(3)] == [42] * 3


def test_the_variables_need_no_folder(world, use_oauth, caplog):
    world.sandbox.switches = Switches(**ROTATING)
    use_oauth(world.sandbox)
    Path(os.environ["CRMFERRY_HOME"]).write_text("not a folder")
    world.after_calls(5, world.sandbox.oauth.expire_access_tokens)
    assert crmferry.check().account_id == 42
    assert (refreshes(world.sandbox), "may need a new one" in caplog.text) == ([200, 200], True)


@pytest.mark.slow
def test_two_processes_share_a_rotating_token(tmp_path):
    with served(tmp_path, contacts=0, others=False, latency=0.04, switches=Switches(**ROTATING)) as hubspot:
        sandbox = hubspot.sandbox
        del hubspot.variables["HUBSPOT_TOKEN"]
        save_profile(sandbox, hubspot.url)
        sandbox.oauth.lifetime = 1
        with store.filelock.FileLock(store.profile("default").path.with_suffix(".lock")):
            processes = [hubspot.start("check", "-v", "--connections", "2") for _ in range(2)]
            for process in processes:  # both have read the same token, and wait to spend it
                assert "Refreshing" in process.stderr.readline()
            time.sleep(0.1)
            assert sandbox.call_count == 0
        errors = [process.communicate(timeout=60)[1] for process in processes]
        assert [process.returncode for process in processes] == [0, 0], errors
    assert (set(refreshes(sandbox)), len(refreshes(sandbox)) >= 4) == ({200}, True)
    assert [saved_refresh_token()] == list(sandbox.oauth.refresh_tokens)


@pytest.mark.parametrize(
    ("api", "site"),
    [(DEFAULT_URL, "app.hubspot.com"), (EU_URL, "app.hubspot.com"), ("http://127.0.0.1:9", "127.0.0.1:9")],
)
def test_where_the_consent_page_is(api, site):
    parts = urlsplit(authorize_url(api, "id", "http://localhost:1/callback", "s", ["oauth", "forms"], []))
    assert (parts.netloc, parts.path, parse_qs(parts.query)["scope"]) == (
        site,
        "/oauth/authorize",
        ["oauth forms"],
    )


@pytest.fixture
def hubspot(tmp_path):
    with served(tmp_path, contacts=0, others=False) as hubspot:
        del hubspot.variables["HUBSPOT_TOKEN"]
        hubspot.variables["HUBSPOT_CLIENT_ID"] = hubspot.sandbox.oauth.client_id
        hubspot.sandbox.oauth.required_scopes = {"oauth", *scopes.to_start_with()}
        yield hubspot


@pytest.fixture
def begin_login(hubspot, port):
    """Starts `login --oauth`, and gives the process and the address that it shows."""
    processes = []

    def begin(*arguments):
        process = hubspot.start(
            "login", "--oauth", "--no-browser", "--port", port, *arguments, stdin=subprocess.PIPE
        )
        processes.append(process)
        print(hubspot.sandbox.oauth.client_secret, file=process.stdin, flush=True)
        return process, next(line.strip() for line in process.stderr if "/oauth/authorize" in line)

    yield begin
    for process in processes:
        process.kill()
        process.wait()


def visit(address):
    return httpx2.get(address, trust_env=False)


@pytest.mark.slow
def test_the_flow_in_a_browser(hubspot, begin_login, tmp_path):
    if (chromium := shutil.which("chromium")) is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed.")
    process, address = begin_login()
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-proxy-server",
        "--password-store=basic",
        "--dump-dom",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += [
        f"--user-data-dir={tmp_path / 'browser'}",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1",
    ]
    page = subprocess.run([chromium, *flags, address], capture_output=True, text=True, timeout=60)
    assert "Close this tab" in page.stdout
    assert "account 42" in process.communicate(timeout=30)[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HUBSPOT_API_URL", hubspot.url)
        found = crmferry.check()
    assert (found.credential, found.tables["deals"].read, found.tables["deals"].write) == (
        "oauth",
        "yes",
        "no",
    )


def test_the_redirect_can_be_pasted_and_another_logins_is_ignored(hubspot, begin_login):
    hubspot.sandbox.oauth.required_scopes = {"oauth", "crm.objects.deals.read"}
    hubspot.sandbox.oauth.optional_scopes = {"forms", "crm.lists.read"}
    process, address = begin_login("--scopes", "crm.objects.deals.read", "--optional-scopes", "forms")
    redirect = visit(address).headers["location"]
    assert visit(re.sub("state=.*", "state=stale", redirect)).status_code == 400
    out, err = process.communicate(f"\n{redirect}\n", timeout=30)
    assert (process.returncode, "account 42" in out) == (0, True)
    assert parse_qs(urlsplit(redirect).query)["code"][0] not in out + err
    assert hubspot.sandbox.oauth.refresh_tokens == {
        saved_refresh_token(): {"oauth", "crm.objects.deals.read", "forms"}
    }


def test_a_pasted_address_with_another_state_is_refused(hubspot, begin_login):
    process, address = begin_login()
    _, err = process.communicate(visit(address).headers["location"] + "x\n", timeout=30)
    assert (process.returncode, "not the address" in err, refreshes(hubspot.sandbox)) == (2, True, [])


def test_a_user_who_declines_is_told_so(hubspot, begin_login):
    hubspot.sandbox.oauth.user_consents = False
    process, address = begin_login()
    assert "no access" in visit(visit(address).headers["location"]).text
    _, err = process.communicate(timeout=30)
    assert (process.returncode, "access_denied" in err, store.profile_names()) == (1, True, [])


class Owner:
    """Someone at a terminal, who pastes what is asked for and follows the address that they are shown."""

    present = True

    def __init__(self, app, scopes_answer):
        self.answers = iter([app.client_id, app.client_secret, scopes_answer])
        self.pasted = Future()

    def ask(self, what, *, hidden):
        return next(self.answers)

    def tell(self, text):
        if address := re.search(r"\S+/oauth/authorize\S+", text):
            self.pasted.set_result(visit(address[0]).headers["location"])

    def next_line(self):
        return self.pasted


@pytest.mark.parametrize(
    ("answer", "optional"),
    [
        (
            "https://app.example.com/oauth/authorize?client_id=x&redirect_uri=http://localhost:1/a"
            "&scope=oauth%20forms%20crm.objects.deals.write&optional_scope=crm.lists.read+not.in.this.plan",
            {"crm.lists.read"},
        ),
        ('["forms", "crm.objects.deals.write"]', set()),
    ],
    ids=["install URL", "list"],
)
def test_a_login_asks_for_the_apps_own_scopes(hubspot, monkeypatch, port, answer, optional):
    app = hubspot.sandbox.oauth
    app.required_scopes = {"oauth", "forms", "crm.objects.deals.write"}
    app.optional_scopes = {"crm.lists.read", "not.in.this.plan"}
    monkeypatch.setenv("HUBSPOT_API_URL", hubspot.url)
    log_in(LoginOptions(oauth=True, no_browser=True, port=port), Owner(app, answer))
    assert app.refresh_tokens == {saved_refresh_token(): app.required_scopes | optional}


@pytest.mark.parametrize("prompt", ["Client ID", "Install URL"])
def test_a_key_pasted_at_an_open_prompt_goes_into_no_address(world, port, prompt):
    told, key = [], "pat-zz9-5eec7e70-0000-4000-8000-00000000cafe"
    person = SimpleNamespace(
        present=True, tell=told.append, ask=lambda what, hidden: key if prompt in what else "something"
    )
    with pytest.raises(crmferry.UsageError, match=f"{prompt}.* holds a HubSpot key"):
        log_in(LoginOptions(oauth=True, port=port, no_browser=True), person)
    assert key not in "".join(told)


def test_a_port_in_use_is_named(world, login, port):
    with socket.create_server(("127.0.0.1", port)):
        code, _, err = login("an-id\na-secret\n", "--oauth", "--no-browser", "--port", port)
    assert (code, "choose another with --port" in err) == (2, True)
