"""Which credential a job uses: its `Account`'s, else --profile, else the variables, else the default profile."""

import os

from crmferry.errors import UsageError, nearest
from crmferry.hubspot.credentials import DEFAULT_URL, WHERE_KEYS_ARE, Credentials, Grant, Key, check_url
from crmferry.options.common import ConnectionOptions
from crmferry.options.connect import DEFAULT_PROFILE, checked_name
from crmferry.profiles import store
from crmferry.profiles.keepers import ProfileKeeper, VariablesKeeper

_OAUTH_VARIABLES = ("HUBSPOT_CLIENT_ID", "HUBSPOT_CLIENT_SECRET", "HUBSPOT_REFRESH_TOKEN")


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def url_variable() -> str | None:
    if url := variable("HUBSPOT_API_URL").rstrip("/"):
        check_url(url)
    return url or None


def overriding_variable() -> str | None:
    """The variable that wins over the default profile. An app's id and secret alone are for `login`."""
    return next(filter(variable, ("HUBSPOT_TOKEN", "HUBSPOT_REFRESH_TOKEN")), None)


def default_profile(names: list[str]) -> str | None:
    return names[0] if len(names) == 1 else DEFAULT_PROFILE if DEFAULT_PROFILE in names else None


def saved_profile(given: str | None, *, changes: bool) -> str | None:
    """The named profile, or else the default. What `changes` something may not guess among several."""
    names = store.profile_names()
    if given is not None:
        if (name := checked_name(given)) not in names:
            raise _no_such_profile(name)
        return name
    if len(names) > 1 and (changes or default_profile(names) is None):
        raise UsageError(
            f"There are several profiles: {', '.join(names)}. Say which is meant with --profile."
        )
    return default_profile(names)


def profile_name(options: ConnectionOptions) -> str | None:
    """The profile that a job would use. None if it would use the variables, or has no credential."""
    if options.profile is None and overriding_variable():
        return None
    return saved_profile(options.profile, changes=options.writes)


def credentials_for(options: ConnectionOptions, secret: Key | Grant | None, url: str | None) -> Credentials:
    """A `secret` and a `url` that are given in code win over all others."""
    url = url or url_variable()
    if secret is None and (name := profile_name(options)):
        return _from_profile(name, url)
    secret, url = secret or _from_variables(), url or DEFAULT_URL
    return Credentials(
        secret, url, keeper=VariablesKeeper(secret, url) if isinstance(secret, Grant) else None
    )


def _no_such_profile(name: str) -> UsageError:
    names = store.profile_names()
    hint = f" {nearest(name, names)}" if names else ""
    return UsageError(f"There is no profile {name}.{hint} To make it, run `crmferry login --profile {name}`.")


def _from_profile(name: str, url: str | None) -> Credentials:
    slot = store.profile(name)
    if (saved := slot.read()) is None:
        raise _no_such_profile(name)
    if url and url != saved.api_url:
        raise UsageError(
            f"The profile {name} is for {saved.api_url}, but HUBSPOT_API_URL is {url}. A saved credential goes "
            "only to its own host: unset HUBSPOT_API_URL, or log in there under another profile."
        )
    return Credentials(slot.secret(saved), saved.api_url, name, saved.account_id, ProfileKeeper(name, saved))


def _from_variables() -> Key | Grant:
    if token := variable("HUBSPOT_TOKEN"):
        return Key(token)
    missing = [name for name in _OAUTH_VARIABLES if not variable(name)]
    if not missing:
        return Grant(*map(variable, _OAUTH_VARIABLES))
    if len(missing) < len(_OAUTH_VARIABLES):
        raise UsageError(f"For OAuth, also set {' and '.join(missing)}, or run `crmferry login --oauth`.")
    raise UsageError(
        f"No HubSpot key. Run `crmferry login`, or set HUBSPOT_TOKEN to a Service Key ({WHERE_KEYS_ARE}). "
        "To try crmferry without an account, run `crmferry demo`."
    )
