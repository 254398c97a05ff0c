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
    r"(?:\w+\.){0,2}(?:(?:linkedin|facebook|fb|instagram|twitter|x|youtube|tiktok|github|medium|etsy|crunchbase"
    r"|zoominfo|pitchbook|wellfound|trustpilot|yellowpages|g2)\.com|(?:yelp|tripadvisor|glassdoor|google)(?:\.\w+){1,2}"
    r"|(?:wikipedia|bbb)\.org|linktr\.ee|goo\.gl|g\.page|bit\.ly|wa\.me)/[\w@?]"
)


def bare_host(address: str) -> str | None:
    """`acme.example` of `https://www.acme.example/about`, as HubSpot wants a company's domain."""
    address = address.strip().lower()
    found = _ADDRESS.fullmatch(address)
    return found["host"] if found and not _PROFILE.match(address, found.start("host")) else None


def page_in_folder(address: str) -> tuple[str, str] | None:
    """`guide.example/biz` and `joes`, of `https://guide.example/biz/joes`."""
    found = _ADDRESS.fullmatch(address := address.lower())
    page = found and re.match(r"(/[^/?#]{3,}(?:/[^/?#]+)*)/([^/?#]+)", address[found.end("host") :])
    return (found["host"] + page[1], page[2]) if found and page else None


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
