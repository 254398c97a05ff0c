"""--query on Postgres."""

import re
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

from crmferry.errors import UsageError
from crmferry.pushing.sources.base import Source
from crmferry.pushing.sources.records import read_tuples

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict, make_conninfo
except ImportError:
    raise UsageError('Reading from Postgres needs its driver: pip install "crmferry[postgres]"') from None

_BATCH_ROWS = 2000
_DEFAULTS = {"connect_timeout": "15", "fallback_application_name": "crmferry", "client_encoding": "utf8"}


def read(url: str, query: str, parameters: Sequence[object], scratch: Path, limit: int | None) -> Source:
    settings = _settings(url)
    name = _name(settings)
    # No error is chained, as a traceback could show the password.
    try:
        connection = psycopg.connect(make_conninfo(**(_DEFAULTS | settings)))
    except (psycopg.Error, UnicodeError) as error:
        raise UsageError(
            f"Cannot connect to {name}: {str(error).strip()}\nCheck the URL, and that the server is running."
        ) from None
    try:
        with connection:
            connection.read_only = True
            connection.execute("SET LOCAL DateStyle = ISO; SET LOCAL cursor_tuple_fraction = 1")
            # A cursor on the server streams, takes only one SELECT, and leaves `$1` and `%` as they are.
            with psycopg.RawServerCursor(connection, "crmferry") as cursor:
                cursor.itersize = _BATCH_ROWS
                cursor.execute(query.encode(), parameters or None)
                headers = [column.name for column in cursor.description or ()]
                return read_tuples(
                    f"the query on {name}", headers, enumerate(islice(cursor, limit), 1), scratch
                )
    except psycopg.Error as error:
        cause = " ".join(filter(None, [f"{error.diag.message_primary or error}.", error.diag.message_hint]))
        raise UsageError(
            f"--query failed on {name}: {cause} It must be one SELECT, which changes nothing."
        ) from None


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


def _name(settings: Mapping[str, str]) -> str:
    user = f"{settings['user']}@" if "user" in settings else ""
    port = f":{settings['port']}" if "port" in settings else ""
    return f"postgresql://{user}{settings.get('host', '')}{port}/{settings.get('dbname', '')}"
