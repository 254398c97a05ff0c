"""Makes text safe to show. CRM values come from public forms, and must stay text in a terminal or spreadsheet."""

import re

from crmferry.secrecy import redacted

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# A text that only looks guarded is guarded too, so that `unguarded` can give back exactly what it was.
_FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])")


def printable(value: object) -> str:
    """Without secrets, or the characters that could drive a terminal."""
    return _CONTROLS.sub(" ", redacted(str(value)))


def without_password(address: str) -> str:
    """A database's address, as it may be shown."""
    address = re.sub(r"(://[^:/@]*):.*@", r"\1@", address, flags=re.DOTALL)
    return redacted(re.sub(r"((?:ssl)?password=)[^&]*", r"\1***", address, flags=re.IGNORECASE))


def guarded(text: str) -> str:
    """With a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
