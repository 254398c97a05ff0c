"""Where calls go, and what proves who makes them. A secret made known here is kept out of messages and logs."""

import ipaddress
import logging
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import ClassVar, Literal, Protocol
from urllib.parse import quote_plus, urlsplit

from crmferry.errors import UsageError

DEFAULT_URL = "https://api.hubapi.com"
EU_URL = "https://api-eu1.hubapi.com"
WHERE_KEYS_ARE = "Development > Keys > Service keys"

Kind = Literal["key", "oauth"]

_SHORTEST_SECRET = 8  # anything shorter is a slip, and hiding it would blank out ordinary words
_MOST_SECRETS = 200  # a sync that runs for a year goes through thousands of access tokens
_secrets: dict[str, None] = {}


def conceal(*secrets: str) -> None:
    """Have `redacted` hide these, also as a form or a URL spells them."""
    for spelling in (each for secret in secrets for each in (secret, quote_plus(secret))):
        if len(spelling) >= _SHORTEST_SECRET:
            _secrets.pop(spelling, None)
            _secrets[spelling] = None
    for oldest in list(_secrets)[:-_MOST_SECRETS]:
        _secrets.pop(oldest, None)


def redacted(text: str) -> str:
    """Words from outside may quote the request that they answer."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, "[secret]")
    return text


def redact_record(record: logging.LogRecord) -> bool:
    """A filter for the loggers of other libraries."""
    message = record.getMessage()
    if (safe := redacted(message)) != message:
        record.msg, record.args = safe, ()
    return True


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


def check_url(url: str) -> None:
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
            f"HUBSPOT_API_URL must be an https address such as {EU_URL}, with no user name or query. "
            "Plain http is allowed only to this machine, for the sandbox."
        )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
