import json
import os
from pathlib import Path

import pytest

import crmferry
from tests.support.processes import served
from tests.support.pushing import people


def profile_file(name="default"):
    return Path(os.environ["CRMFERRY_HOME"], "profiles", f"profile-{name}.json")


def change_profile(**fields):
    profile_file().write_text(json.dumps(json.loads(profile_file().read_text()) | fields))


def listed(cli):
    return {each["profile"]: each for each in json.loads(cli("profiles", "--json")[1])["profiles"]}


def test_without_a_keyring_the_key_goes_to_a_private_file(world, login, cli):
    assert "crmferry login" in cli("sync")[2]
    code, out, _ = login(f"\ufeff{world.sandbox.token}\r\n")
    assert (code, "account 42" in out, str(profile_file()) in out) == (0, True, True)
    assert json.loads(profile_file().read_text())["format"] == 1
    assert os.name == "nt" or profile_file().stat().st_mode & 0o077 == 0
    assert world.sync(tables="contacts").tables["contacts"].rows == 3
    assert "default" in cli("profiles")[1]
    assert cli("logout")[0] == 0
    assert (listed(cli), cli("sync")[0], cli("logout")[0]) == ({}, 2, 2)


def test_with_a_keyring_no_file_holds_the_key(world, login, cli, vault):
    for _ in range(2):
        assert login(world.sandbox.token)[0] == 0
    assert (len(vault.held), listed(cli)["default"]["secret_in"]) == (1, "keyring")
    assert world.sandbox.token not in profile_file().read_text()
    assert crmferry.check().profile == "default"
    vault.locked = True
    with pytest.raises(crmferry.UsageError, match=r"Unlock the keyring.*--no-keyring"):
        crmferry.check()
    vault.locked = False
    assert (cli("logout")[0], vault.held) == (0, {})
    login(world.sandbox.token, "--no-keyring")
    assert (vault.held, listed(cli)["default"]["secret_in"]) == ({}, "file")


@pytest.mark.parametrize(
    ("text", "arguments", "code", "message"),
    [
        ("pat-na1-mistyped", [], 1, "does not accept the key"),
        ("", [], 2, "No Service Key was given"),
        ("pät", [], 2, "stray character"),
        ("{key}", ["--account", "7"], 2, "not to 7"),
        ("{key}", ["--profile", "../up"], 2, "--profile must be a name"),
        ("{key}", ["--no-browser"], 2, "Add --oauth"),
    ],
)
def test_a_login_that_fails_saves_nothing(world, login, cli, text, arguments, code, message):
    result = login(text.format(key=world.sandbox.token), *arguments)
    assert (result[0], message in result[2], listed(cli)) == (code, True, {})


def test_a_profile_is_not_repointed_unasked(make_world, login, cli):
    login(make_world(contacts=0).sandbox.token)
    other = make_world(contacts=0, portal_id=77).sandbox
    code, _, err = login(f"{other.token}\ny\n")
    assert (code, "--replace" in err, listed(cli)["default"]["account_id"]) == (2, True, 42)
    assert login(other.token, "--replace")[0] == 0
    assert listed(cli)["default"]["account_id"] == 77


@pytest.mark.skipif(os.name == "nt", reason="It needs a pseudo-terminal.")
def test_a_terminal_shows_the_steps_and_hides_the_key(tmp_path):
    import pty

    with served(tmp_path, contacts=0, others=False) as hubspot:
        screen, terminal = pty.openpty()
        process = hubspot.start("login", stdin=terminal, stderr=terminal, start_new_session=True)
        shown = b""
        while b"Service Key: " not in shown:
            shown += os.read(screen, 4096)
        os.write(screen, f"{hubspot.sandbox.token}\n".encode())
        assert "account 42" in process.communicate(timeout=30)[0]
        shown += os.read(screen, 4096)
        os.close(screen)
        os.close(terminal)
    assert b"crm.objects.contacts.read" in shown
    assert hubspot.sandbox.token.encode() not in shown


def test_the_flag_wins_over_the_variables_which_win_over_the_default(world, login, use_oauth):
    login(world.sandbox.token, "--profile", "Acme")
    assert crmferry.check().profile == "acme"
    use_oauth(world.sandbox)
    assert (crmferry.check().profile, crmferry.check().credential) == (None, "oauth")
    os.environ["HUBSPOT_TOKEN"] = "pat-na1-mistyped"
    with pytest.raises(crmferry.AuthenticationError, match="does not accept the key"):
        crmferry.check()
    assert crmferry.check(profile="acme").profile == "acme"
    with pytest.raises(crmferry.UsageError, match="Did you mean acme"):
        crmferry.check(profile="acne")


def test_among_several_profiles_a_write_must_name_its_own(world, login, cli):
    for name in ("default", "test"):
        login(world.sandbox.token, "--profile", name)
    assert crmferry.check().profile == "default"
    with (
        world.watching() as calls,
        pytest.raises(crmferry.UsageError, match="several profiles: default, test"),
    ):
        world.push("contacts", people(1), key="email")
    assert (calls, cli("logout")[0]) == ([], 2)
    assert world.push("contacts", people(1), key="email", profile="test", yes=True).created == 1


@pytest.mark.parametrize(
    "job",
    [
        lambda world: world.sync(tables="contacts"),
        lambda world: world.push("contacts", people(1), key="email", yes=True),
        lambda world: crmferry.export("contacts", "out.csv"),
    ],
)
def test_a_credential_of_another_account_than_its_profiles_is_refused(world, login, job):
    login(world.sandbox.token)
    change_profile(account_id=7)
    with pytest.raises(crmferry.UsageError, match=r"is for HubSpot account 7.*belongs to account 42"):
        job(world)
    assert (
        len(world.account.ids("contacts")),
        list(Path().glob("*.csv")),
        list(Path().glob("*.duckdb")),
    ) == (3, [], [])


def test_a_profile_goes_only_to_its_own_host(world, login):
    login(world.sandbox.token)
    own = os.environ["HUBSPOT_API_URL"]
    os.environ["HUBSPOT_API_URL"] = "http://localhost:9"
    with world.watching() as calls, pytest.raises(crmferry.UsageError, match="only to its own host"):
        crmferry.check(profile="default")
    assert calls == []
    assert login(world.sandbox.token)[0] == 2
    del os.environ["HUBSPOT_API_URL"]
    assert crmferry.check().api_url == own


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format": 2}, "newer crmferry"), ({"kind": 5}, "is damaged"), ({"secret": {}}, "is damaged")],
)
def test_a_profile_that_cannot_be_understood_can_still_be_removed(world, login, cli, change, message):
    login(world.sandbox.token)
    change_profile(**change)
    code, _, err = cli("check")
    assert (code, message in err) == (2, True)
    assert (cli("profiles")[0], cli("logout")[0], listed(cli)) == (0, 0, {})
