"""Opens a push's source without an account."""

from pathlib import Path

from crmferry.options.push import PushOptions
from crmferry.pushing.sources import open_source

KNOWN = ["email", "name", "amount", "zip", "city"]


def opened(source, **options):
    if isinstance(source, bytes):
        Path("file.csv").write_bytes(source)
        source = "file.csv"
    return open_source(PushOptions("contacts", source, **options), lambda text: text.lower() in KNOWN)


def rows(source, **options):
    with opened(source, **options) as found:
        first = list(found.rows())
        assert list(found.rows()) == first
        return first


def records(source, **options):
    with opened(source, **options) as found:
        return [dict(zip(found.headers, row.cells, strict=True)) for row in found.rows() if not row.flaw]
