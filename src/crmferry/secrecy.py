"""Keeps secrets out of all that is shown or stored, wherever they were typed.

Every option passes `notice` on its way in. Every error, log record and printed line passes `redacted`.
"""

import os
import re
import threading
from collections.abc import Iterator
from typing import Literal, TypeVar
from urllib.parse import quote_plus, unquote

E = TypeVar("E", bound=BaseException)
Found = Literal["credential", "password"]

VARIABLES = ("HUBSPOT_TOKEN", "HUBSPOT_CLIENT_SECRET", "HUBSPOT_REFRESH_TOKEN")
_MASK = "[secret]"
_SHORTEST = 8  # anything shorter is a slip, and hiding it would blank out ordinary words
_MOST = 400  # a sync that runs for a year goes through thousands of access tokens

# A key or a private app's token, and a refresh token. Both begin with the account's region.
_CREDENTIAL = re.compile(
    r"pat-[a-z]{2}\d-[\w-]{12,}|[a-z]{2}\d-(?:[0-9a-f]{4}-){4}[0-9a-f]{12}", re.IGNORECASE
)
# An app's client secret is a UUID, and an access token is long and random. So are many ids, which is why these can
# only be hidden and never refused.
_MAYBE_SECRET = re.compile(
    r"(?i:[0-9a-f]{8}-(?:[0-9a-f]{4}-){3}[0-9a-f]{12})|(?=.*\d)(?=.*[a-z])C[A-Z][\w-]{58,}"
)
# Up to the last @, since people do not escape their passwords.
_URL_USER = re.compile(r"(?<![\w+])([a-z][\w+]+):/+[^:/\s\[]*:", re.IGNORECASE)
# Where the host was left out, the password stands in the port's place.
_NOT_A_PORT = re.compile(r"""(?!\d+(?:[/?,'"\s]|$))[^/?\s]+""")
_BARE_USER = re.compile(r"[\w.+:-]+?:(?!/)(?=\S+@[\w.-]+[:/])")
_SETTING = re.compile(
    r"([?&;\s])?(?:password|passwd|pwd|secret|token|(?:api|access|private)_?key) ?= ?"
    r"""('[^']*'|"[^"]*"|\{[^}]*\}|[^&;\s]+)""",
    re.IGNORECASE,
)
_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

_lock = threading.Lock()
_masks: dict[str, str] = {}
_hidden = _CREDENTIAL


def conceal(*secrets: str, before: str = "", after: str = "") -> None:
    """Have `redacted` hide these, however they are escaped. A short one is hidden only between the given texts."""
    global _hidden
    with _lock:
        for secret in secrets:
            for spelling in (
                secret,
                quote_plus(secret, errors="replace"),
                unquote(secret),
                repr(secret)[1:-1],
            ):
                if len(spelling) >= _SHORTEST or (spelling and before):
                    _masks.pop(before + spelling + after, None)
                    _masks[before + spelling + after] = before + _MASK + after
        for oldest in list(_masks)[:-_MOST]:
            del _masks[oldest]
        known = map(re.escape, sorted(_masks, key=len, reverse=True))
        _hidden = re.compile("|".join([*known, f"(?i:{_CREDENTIAL.pattern})"]))


def redacted(text: str) -> str:
    return _hidden.sub(lambda found: _masks.get(found[0], _MASK), text)


def printable(value: object) -> str:
    """Without secrets, or the characters that could drive a terminal."""
    return _CONTROLS.sub(" ", redacted(str(value)))


def without_password(address: str) -> str:
    """A database's address, as it may be shown."""
    address = re.sub(r"(://[^:/@]*):.*@", r"\1@", address, flags=re.DOTALL)
    return redacted(re.sub(r"((?:ssl)?password=)[^&]*", r"\1***", address, flags=re.IGNORECASE))


def notice(text: str, *, is_data: bool = False) -> Found | None:
    """Conceal the secrets in a text that the user gave, and say if it surely has one.

    That is a HubSpot credential, or a database's address with its password. Data may be an id that looks like a secret.
    """
    text = text.strip()
    if _MAYBE_SECRET.fullmatch(text) and not is_data:
        conceal(text)
    passwords = [*_passwords(text)]
    for before, password, after, _ in passwords:
        conceal(password, before=before, after=after)
    for password in (os.environ.get("PGPASSWORD", ""), *(password for _, password, _, _ in passwords)):
        # A password such as "postgres" is also a word of many messages.
        if password and password in text and not (password.isalpha() and password.islower()):
            conceal(password)
    given = (os.environ.get(name, "").strip() for name in VARIABLES)
    credentials = [each for each in given if len(each) >= _SHORTEST and each in text] + _CREDENTIAL.findall(
        text
    )
    if credentials:
        conceal(*credentials)
        return "credential"
    return "password" if any(sure for *_, sure in passwords) else None


def _passwords(text: str) -> Iterator[tuple[str, str, str, bool]]:
    """Each password with the texts on either side of it, and whether it is surely a database's."""
    for address in re.split(r"""(?=(?<=["'\s])\w+://)""", text):
        user = _URL_USER.search(address) or _BARE_USER.match(address)
        if user and (password := address[user.end() :].rpartition("@")[0]):
            yield ":", password, "@", not user[0].lower().startswith(("http", "mailto"))
        elif user and "@" not in address and (port := _NOT_A_PORT.match(address, user.end())):
            yield user[0][-4:], port[0], "", False
    for setting in _SETTING.finditer(text):
        # Alone, `password=x` may be a column and its property.
        sure = bool(setting[1]) and re.search(
            r"\b(host|server|dbname)=|(?<!http)(?<!https)://", text, re.IGNORECASE
        )
        yield text[setting.start() : setting.start(2)], setting[2], "", bool(sure)


def without_secrets(error: E) -> E:
    """The error, with its own words and those of its causes redacted. A traceback shows them all."""
    link: BaseException | None = error
    while link is not None:
        if _shows_secret(link):
            link.args = tuple(redacted(each) if isinstance(each, str) else each for each in link.args)
            if isinstance(link, OSError) and link.filename:
                link.filename = redacted(str(link.filename))
        cause = link.__cause__ or (None if link.__suppress_context__ else link.__context__)
        if cause and _shows_secret(cause):
            link.__cause__ = link.__context__ = cause = None
        link = cause
    return error


def _shows_secret(error: BaseException) -> bool:
    return _hidden.search(str(error)) is not None
