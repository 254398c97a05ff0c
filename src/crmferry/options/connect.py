"""The options of the commands that connect crmferry to an account."""

import re
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Group, Parameter

from crmferry.errors import UsageError
from crmferry.options.common import ConnectionOptions, Names, Options, check_range, flag_of

DEFAULT_PROFILE = "default"
DEFAULT_PORT = 53682
_OAUTH = Parameter(group=Group("OAuth", sort_key=1))


def checked_name(profile: str) -> str:
    """In lower case, since it names a file, and many file systems know no other difference."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,31}", profile):
        # Not quoted, in case a key was pasted here.
        raise UsageError(
            "--profile must be a name such as acme-eu: up to 32 letters, digits, `.`, `_` and `-`."
        )
    return profile.lower()


@dataclass(frozen=True, kw_only=True)
class LoginOptions(Options):
    """Connect to a HubSpot account, and save the connection as a profile."""

    profile: str = DEFAULT_PROFILE
    """The name to save it under."""
    account: int | None = None
    """Refuse a credential that does not belong to this HubSpot account id."""
    replace: bool = False
    """Let the profile move to another account or host, without asking."""
    no_keyring: bool = False
    """Keep the secret in a private file, for scheduled jobs that cannot open the system keyring."""
    oauth: Annotated[bool, _OAUTH] = False
    """Log in through an OAuth app of yours, in a browser. Its id and secret are asked for, unless
    HUBSPOT_CLIENT_ID and HUBSPOT_CLIENT_SECRET are set."""
    scopes: Annotated[Names | None, _OAUTH] = None
    """The app's required scopes, all of them, or its install URL. On a terminal they are otherwise asked for."""
    optional_scopes: Annotated[Names | None, _OAUTH] = None
    """Those of the app's optional scopes that you want."""
    port: Annotated[int, _OAUTH] = DEFAULT_PORT
    """The port in the app's redirect URL, http://localhost:PORT/callback."""
    no_browser: Annotated[bool, _OAUTH] = False
    """Only print the address to open."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "profile", checked_name(self.profile))
        check_range(self.port, "--port", 1, 65535)
        for name in ("scopes", "optional_scopes", "port", "no_browser"):
            if not self.oauth and getattr(self, name) != getattr(LoginOptions, name):
                raise UsageError(f"{flag_of(name)} is for OAuth. Add --oauth, or leave it out.")


@dataclass(frozen=True, kw_only=True)
class LogoutOptions(Options):
    """Remove a saved connection and its secret from this machine."""

    profile: str | None = None
    """The profile to remove. It must be named if there are several."""


@dataclass(frozen=True, kw_only=True)
class ProfilesOptions(Options):
    """List the saved connections."""


@dataclass(frozen=True, kw_only=True)
class CheckOptions(ConnectionOptions):
    """Show the account, its limits, and which tables can be read and written."""


@dataclass(frozen=True, kw_only=True)
class ProbeOptions(ConnectionOptions):
    """Try each undocumented behaviour of HubSpot's that crmferry relies on, for a bug report."""
