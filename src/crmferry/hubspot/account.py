"""Which account a credential belongs to, and what it is allowed there."""

import contextlib
from collections.abc import Iterable, Set
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from crmferry.errors import AuthenticationError, RefusedError, UnavailableError, UsageError
from crmferry.hubspot import VERSION
from crmferry.hubspot.client import Call, Client

_UNTOLD = (AuthenticationError, RefusedError, UnavailableError)


class Account(msgspec.Struct, rename="camel", frozen=True):
    id: int = msgspec.field(name="portalId")
    account_type: str = "STANDARD"
    time_zone: str = "UTC"
    utc_offset_milliseconds: int = 0
    company_currency: str = "USD"

    @property
    def zone(self) -> tzinfo:
        with contextlib.suppress(ZoneInfoNotFoundError, ValueError):
            return ZoneInfo(self.time_zone)
        return timezone(timedelta(milliseconds=self.utc_offset_milliseconds))


class _KeyInfo(msgspec.Struct):
    scopes: list[str] | None = None


class _Usage(msgspec.Struct, rename="camel"):
    usage_limit: int
    current_usage: int


class _Usages(msgspec.Struct):
    results: list[_Usage] = []


async def identify(client: Client, expected: int | None = None) -> Account:
    """Name the account, and refuse any other than the expected one."""
    account = await client.send(Call("GET", f"/account-info/{VERSION}/details", scopes=["oauth"]), Account)
    client.quota.zone = account.zone
    credentials = client.credentials
    if credentials.account_id not in (None, account.id):
        raise UsageError(
            f"The profile {credentials.profile} is for HubSpot account {credentials.account_id}, but its "
            f"credential belongs to account {account.id}. Run {credentials.login_command} again."
        )
    if expected is not None and account.id != expected:
        raise UsageError(
            f"The key belongs to HubSpot account {account.id}, not to {expected}. "
            "Use that account's key, or change --account."
        )
    return account


async def granted_scopes(client: Client) -> set[str] | None:
    """None if HubSpot does not tell, as it may not for a Service Key."""
    scopes = None
    with contextlib.suppress(*_UNTOLD):
        if client.oauth:
            scopes = await client.oauth.scopes()
        else:
            body = {"tokenKey": await client.token()}
            call = Call("POST", "/oauth/v2/private-apps/get/access-token-info", body=body)
            scopes = (await client.send(call, _KeyInfo)).scopes
    return None if scopes is None else {scope.removesuffix(".v2") for scope in scopes}


async def learn_quota(client: Client) -> None:
    """Ask for a key's daily quota if no header has told it. An OAuth app has none."""
    quota = client.quota
    for version in (VERSION, "v3"):
        if quota.daily is None and not client.oauth:
            with contextlib.suppress(*_UNTOLD):
                call = Call("GET", f"/account-info/{version}/api-usage/daily/private-apps")
                if usages := (await client.send(call, _Usages)).results:
                    quota.daily = usages[0].usage_limit
                    quota.left = max(0, quota.daily - usages[0].current_usage)


# Older or wider scopes that HubSpot takes in place of the ones that crmferry names.
_ALSO_GRANTS = {
    "tickets": ("crm.objects.tickets.read", "crm.objects.tickets.write"),
    "e-commerce": tuple(
        f"crm.objects.{name}.{use}" for name in ("products", "line_items") for use in ("read", "write")
    ),
    "communication_preferences.read_write": ("communication_preferences.read",),
}


def lacking_scopes(needed: Iterable[str], granted: Set[str]) -> list[str]:
    held = {*granted, *(scope for wider in granted for scope in _ALSO_GRANTS.get(wider, ()))}
    if {"communication_preferences.read", "communication_preferences.write"} <= held:
        held.add("communication_preferences.read_write")
    return [scope for scope in needed if scope not in held]
