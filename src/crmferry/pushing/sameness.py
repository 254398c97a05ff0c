"""Whether two of HubSpot's texts are the same value, and digests for knowing something again."""

import hashlib
import re

from crmferry.catalog.labels import fold
from crmferry.catalog.schema import Column, Type
from crmferry.catalog.values import parse

_ADDRESS = re.compile(
    r"(?:(?:[a-z]{3,5}:)?//(?:[^/?#@\s]*@)?)?(?:www\.(?=[^./]+\.[^./]))?"
    r"(?P<host>[^\s./?#@:,;]+(?:\.[^\s./?#@:,;]+)+|[\w-]+$)\.?(?::[0-9]*)?(?:[/?#].*)?"
)
# A page there is a company's, but the domain is not, and as a key it would make one company of many.
_PROFILE = re.compile(
    r"(?:\w+\.)?(?:(?:linkedin|facebook|instagram|twitter|x|youtube|github|sites\.google)\.com|linktr\.ee)/\w"
)


def bare_host(address: str) -> str | None:
    """`acme.example` of `https://www.acme.example/about`, as HubSpot wants a company's domain."""
    address = address.strip().lower()
    found = _ADDRESS.fullmatch(address)
    return found["host"] if found and not _PROFILE.match(address, found.start("host")) else None


def comparable(text: str | None, column: Column) -> object:
    """Equal for two of HubSpot's texts that are the same value, as far as a file can show it."""
    text = (text or "").strip()
    if column.type != Type.TEXT:
        try:
            return parse(text, column.type)
        except ValueError:
            return text
    if column.multiple:
        return frozenset(filter(None, text.split(";")))
    return text.lower() if column.name == "email" else text.replace("\r\n", "\n").replace("\r", "\n")


def same(one: str | None, other: str | None, column: Column) -> bool:
    return one == other or comparable(one, column) == comparable(other, column)


def alike(text: str | None, column: Column) -> object:
    """Like `comparable`, but blind to how HubSpot may tidy a text as it stores it."""
    value = comparable(text, column)
    return fold(re.sub("<[^<>]*>", " ", value)) if isinstance(value, str) else value


def digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=16).hexdigest()
