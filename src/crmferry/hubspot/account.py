"""Which account a credential belongs to."""

import contextlib
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from crmferry.errors import UsageError
from crmferry.hubspot import VERSION
from crmferry.hubspot.client import Call, Client


class Account(msgspec.Struct, rename="camel", frozen=True):
    id: int = msgspec.field(name="portalId")
    account_type: str = "STANDARD"
    time_zone: str = "UTC"
    utc_offset_milliseconds: int = 0
    company_currency: str = "USD"
    ui_domain: str = "app.hubspot.com"

    @property
    def zone(self) -> tzinfo:
        with contextlib.suppress(ZoneInfoNotFoundError, ValueError):
            return ZoneInfo(self.time_zone)
        return timezone(timedelta(milliseconds=self.utc_offset_milliseconds))


async def identify(client: Client, expected: int | None = None) -> Account:
    """Name the account, and refuse any other than the expected one."""
    account = await client.send(Call("GET", f"/account-info/{VERSION}/details", scopes=["oauth"]), Account)
    client.quota.zone = account.zone
    if expected is not None and account.id != expected:
        raise UsageError(
            f"The key belongs to HubSpot account {account.id}, not to {expected}. "
            "Use that account's key, or change --account."
        )
    return account
