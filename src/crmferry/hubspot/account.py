"""Which account a credential belongs to, and what it is allowed there."""

import contextlib
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from crmferry.errors import RefusedError, UnavailableError, UsageError
from crmferry.hubspot import VERSION
from crmferry.hubspot.client import ApiCall, Client


class AccountDetails(msgspec.Struct, rename="camel", frozen=True):
    id: int = msgspec.field(name="portalId")
    account_type: str = "STANDARD"
    time_zone: str = "UTC"
    utc_offset_milliseconds: int = 0
    company_currency: str = "USD"

    @property
    def zone(self) -> tzinfo:
        with contextlib.suppress(ZoneInfoNotFoundError, ValueError, OSError):
            return ZoneInfo(self.time_zone)
        return timezone(timedelta(milliseconds=self.utc_offset_milliseconds))


class _Usage(msgspec.Struct, rename="camel"):
    usage_limit: int


class _Usages(msgspec.Struct):
    results: list[_Usage] = []


async def identify(client: Client, expected: int | None = None) -> AccountDetails:
    """Name the account, and refuse any other than the expected one."""
    account = await client.details(AccountDetails)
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


async def learn_quota(client: Client) -> None:
    """Ask for a key's daily quota if no header has told it. An OAuth app has none.

    The answer also counts the calls used, but that has been seen to stay at zero, so only headers tell what is left.
    """
    quota = client.quota
    for version in (VERSION, "v3"):
        if quota.daily is None and not client.oauth:
            with contextlib.suppress(RefusedError, UnavailableError):
                call = ApiCall("GET", f"/account-info/{version}/api-usage/daily/private-apps", optional=True)
                if usages := (await client.send(call, _Usages)).results:
                    quota.daily = usages[0].usage_limit
