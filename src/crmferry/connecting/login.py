"""`login`: get a credential, prove that it works, and save it as a profile."""

import logging
from dataclasses import asdict

from crmferry.connecting import consent, scopes
from crmferry.connecting.person import Person, ask_openly
from crmferry.connecting.saved import profile_info
from crmferry.errors import UsageError
from crmferry.hubspot.account import AccountDetails, identify
from crmferry.hubspot.client import connect
from crmferry.hubspot.credentials import DEFAULT_URL, WHERE_KEYS_ARE, Credentials, Grant, Key
from crmferry.hubspot.limiter import Windows
from crmferry.options.connect import LoginOptions
from crmferry.profiles import store
from crmferry.profiles.choice import overriding_variable, url_variable, variable
from crmferry.profiles.store import Saved
from crmferry.runtime import Job
from crmferry.session import metered
from crmferry.summaries.common import Summary
from crmferry.summaries.connect import LoginSummary

log = logging.getLogger(__name__)


def login(options: LoginOptions, person: Person) -> LoginSummary:
    before = store.profile(options.profile).read()
    url = url_variable() or (before.api_url if before else DEFAULT_URL)
    if url != DEFAULT_URL:
        log.info("Logging in at %s", url)
    secret: Key | Grant
    if options.oauth:
        secret = _ask_for_app(options, person)
        code = consent.obtain_code(options, url, secret.client_id, person)
    else:
        secret, code = _ask_for_key(person), ""
    secret, account, cost = Job(_verify(Credentials(secret, url, options.profile), code, options)).result()
    if before and (before.account_id, before.api_url) != (account.id, url):
        _confirm_move(options, before, f"account {account.id} at {url}", person)
    saved = Job(_save(options, secret, url, account)).result()
    if name := overriding_variable():
        cost.warnings.append(
            f"{name} is set, and wins over this profile. Unset it, or use --profile {options.profile}."
        )
        log.warning("%s", cost.warnings[-1])
    return LoginSummary(
        **asdict(cost),
        **asdict(profile_info(options.profile, saved)),
        account_type=account.account_type,
        time_zone=account.time_zone,
    )


def _ask_for_key(person: Person) -> Key:
    log.info(
        "1. In HubSpot, as a super admin, open %s, and create a key.\n"
        "2. Tick these scopes. For what you will push, tick .write as well.\n%s"
        "   More can be added later: `crmferry check` names those of every table.\n"
        "3. Copy the key, and %s. It will not be shown.\n",
        WHERE_KEYS_ARE,
        "".join(f"     {scope}\n" for scope in scopes.to_start_with()),
        "paste it here" if person.present else "give it on standard input",
    )
    return Key(person.ask("Service Key", hidden=True))


def _ask_for_app(options: LoginOptions, person: Person) -> Grant:
    person.tell(f"Your HubSpot app must have the redirect URL {consent.redirect_uri(options.port)}")
    return Grant(
        variable("HUBSPOT_CLIENT_ID") or ask_openly(person, "Client ID"),
        variable("HUBSPOT_CLIENT_SECRET") or person.ask("Client secret", hidden=True),
    )


async def _verify(
    credentials: Credentials, code: str, options: LoginOptions
) -> tuple[Key | Grant, AccountDetails, Summary]:
    async with connect(credentials, Windows(), connections=1, quota_reserve=0) as client:
        if client.oauth:
            await client.oauth.redeem(code, consent.redirect_uri(options.port))
        account = await identify(client, options.account)
        return client.oauth.grant if client.oauth else credentials.secret, account, metered(Summary(), client)


def _confirm_move(options: LoginOptions, before: Saved, target: str, person: Person) -> None:
    clash = (
        f"The profile {options.profile} is for account {before.account_id} at {before.api_url}, "
        f"but this login is for {target}."
    )
    if not (options.replace or (person.present and person.agrees(f"{clash} Point the profile there?"))):
        raise UsageError(
            f"{clash} Nothing was saved. Log in under another name with --profile, or add --replace."
        )


async def _save(options: LoginOptions, secret: Key | Grant, url: str, account: AccountDetails) -> Saved:
    slot = store.profile(options.profile)
    async with slot.locked():
        return slot.create(secret, url, account.id, keyring=not options.no_keyring)
