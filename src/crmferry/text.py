"""CRM values come from public forms. These keep them mere text in a terminal and in a spreadsheet."""

import re

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# A text that only looks guarded is guarded too, so that `unguarded` can give back exactly what it was.
_FORMULA = re.compile(r"'*(\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r])")


def printable(value: object) -> str:
    """Without the characters that could drive a terminal."""
    return _CONTROLS.sub(" ", str(value))


def guarded(text: str) -> str:
    """With a leading apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
