"""Where calls go, and what proves who makes them."""

import ipaddress
import os
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from crmferry.errors import UsageError

DEFAULT_URL = "https://api.hubapi.com"
EU_URL = "https://api-eu1.hubapi.com"


@dataclass(frozen=True)
class Credentials:
    token: str = field(repr=False)
    url: str = DEFAULT_URL

    def __post_init__(self) -> None:
        if not (self.token.isascii() and self.token.isprintable()):
            raise UsageError("The HubSpot key holds a line break or another stray character. Copy it again.")
        check_url(self.url)


def from_environment() -> Credentials:
    token = os.environ.get("HUBSPOT_TOKEN", "").strip()
    if not token:
        raise UsageError(
            "No HubSpot key. Make a Service Key in HubSpot (Development > Keys > Service keys) and set "
            "HUBSPOT_TOKEN to it. To try crmferry without an account, run `crmferry demo`."
        )
    return Credentials(token, os.environ.get("HUBSPOT_API_URL", "").strip().rstrip("/") or DEFAULT_URL)


def check_url(url: str) -> None:
    """Refuse an address that would carry the key unencrypted past this machine."""
    try:
        parts = urlsplit(url)
        safe = parts.scheme == "https" or (parts.scheme == "http" and is_loopback(url))
        valid = safe and parts.hostname and parts.port != 0 and not parts.username
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(
            f"HUBSPOT_API_URL must be an https address such as {EU_URL}, with no user name. "
            "Plain http is allowed only to this machine, for the sandbox."
        )


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
