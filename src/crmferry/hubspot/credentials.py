"""Where calls go, and what proves who makes them. A secret made known here is kept out of messages and logs."""

import ipaddress
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Protocol
from urllib.parse import urlsplit

from crmferry.errors import UsageError
from crmferry.secrecy import conceal

DEFAULT_URL = "https://api.hubapi.com"
EU_URL = "https://api-eu1.hubapi.com"
WHERE_KEYS_ARE = "Development > Keys > Service keys"

Kind = Literal["key", "oauth"]


def _admit(name: str, secret: str) -> None:
    if not (secret.isascii() and secret.isprintable()):
        raise UsageError(f"The {name} holds a line break or another stray character. Copy it again.")
    conceal(secret)


@dataclass(frozen=True)
class Key:
    """A Service Key, or a private app's token."""

    kind: ClassVar[Kind] = "key"
    token: str = field(repr=False)

    def __post_init__(self) -> None:
        _admit("HubSpot key", self.token)


@dataclass(frozen=True)
class Grant:
    """An OAuth app, and the refresh token that an account has given it."""

    kind: ClassVar[Kind] = "oauth"
    client_id: str
    client_secret: str = field(repr=False)
    refresh_token: str = field(repr=False, default="")

    def __post_init__(self) -> None:
        _admit("client secret", self.client_secret)
        _admit("refresh token", self.refresh_token)


class Keeper(Protocol):
    """Holds a grant's newest refresh token, for all the processes that use it."""

    def locked(self) -> AbstractAsyncContextManager[None]: ...

    def load(self) -> Grant: ...

    def save(self, grant: Grant) -> None: ...


@dataclass(frozen=True)
class Credentials:
    secret: Key | Grant
    url: str = DEFAULT_URL
    profile: str | None = None
    account_id: int | None = None
    """The account that the profile is bound to."""
    keeper: Keeper | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_url(self.url)

    @property
    def login_command(self) -> str:
        oauth = " --oauth" if isinstance(self.secret, Grant) else ""
        return f"`crmferry login{oauth}{f' --profile {self.profile}' if self.profile else ''}`"


def check_url(url: str, name: str = "HUBSPOT_API_URL") -> None:
    """Refuse an address that would carry the key unencrypted past this machine."""
    try:
        parts = urlsplit(url)
        safe = parts.scheme == "https" or (parts.scheme == "http" and _is_loopback(parts.hostname or ""))
        bare = "@" not in url and not parts.query and not parts.fragment
        valid = safe and bare and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(
            f"{name} must be an https address such as {EU_URL}, with no user name or query. "
            "Plain http is allowed only to this machine, for the sandbox."
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
