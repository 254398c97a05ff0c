"""Connects to Postgres without ever showing the password. No error is chained, as a traceback could show it."""

import re

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from crmferry.errors import DisconnectedError, UsageError
from crmferry.secrecy import without_password

_DEFAULTS = {
    "connect_timeout": "10",
    "fallback_application_name": "crmferry",
    # So that a connection which dies in silence is noticed within two minutes.
    "keepalives_idle": "60",
    "keepalives_interval": "10",
    "keepalives_count": "6",
}
# A failure to connect comes without an error code, so only its words tell what waiting cannot mend.
_REFUSALS = {
    "password|authentication|role .* (does not exist|not permitted)": (
        "Check the user and the password, in the URL or PGPASSWORD."
    ),
    "database .* does not exist": "Create the database, or correct its name in the URL.",
    "permission denied|pg_hba": "Ask the server's administrator to let this user connect from here.",
    "invalid .*(value|option|port)": "Correct the URL.",
}


def connect(url: str) -> psycopg.Connection:
    """Raises DisconnectedError if the server is out of reach, and UsageError if it will not have us."""
    settings = _DEFAULTS | _settings(url) | {"client_encoding": "utf8"}
    try:
        return psycopg.connect(make_conninfo(**settings))
    except (psycopg.Error, UnicodeError) as error:
        reason = cause(error)
    failure = f"Cannot connect to {without_password(url)}: {reason}"
    for words, advice in _REFUSALS.items():
        if re.search(words, reason):
            raise UsageError(f"{failure} {advice}")
    raise DisconnectedError(f"{failure} Check the URL, and that the server is running.")


def cause(error: Exception) -> str:
    """What went wrong, as one sentence, without the details that quote whole rows."""
    primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    return " ".join((primary or str(error).partition("\n")[0]).split()).rstrip(".") + "."


def _settings(url: str) -> dict[str, str]:
    scheme, _, rest = url.partition("://")
    credentials = re.split(r"\?\w+=", rest)[0].rpartition("@")[0]
    try:
        # With these in it, a part of the password would be taken for the host, and shown.
        if not (":" in credentials and re.search("[@/]", credentials)):
            return {key: str(value) for key, value in conninfo_to_dict(f"{scheme.lower()}://{rest}").items()}
    except (psycopg.Error, UnicodeError):
        pass
    raise UsageError(
        "The Postgres URL is not valid. Write it as postgresql://user:password@host:5432/database, with any "
        "@, / or % in the password as %40, %2F or %25, or put the password in PGPASSWORD."
    )
