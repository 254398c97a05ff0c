"""The notes as rows that every warehouse can hold. A new edition is added whole before the old is removed."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Mapping

import msgspec
import pyarrow as pa

from crmferry.catalog.schema import Column, Table, Type
from crmferry.destinations.base import BOOKKEEPING

NOTES = Table(
    f"{BOOKKEEPING}notes",
    (*(Column(name, Type.BIGINT) for name in ("edition", "page", "pages")), Column("content")),
    ("edition", "page"),
)
_PAGE = 60_000  # Redshift's texts hold 65,535 bytes


def to_rows(notes: Mapping[str, str], edition: int) -> pa.Table:
    text = base64.b64encode(zlib.compress(msgspec.json.encode(notes))).decode()
    pages = [text[start : start + _PAGE] for start in range(0, len(text), _PAGE)]
    return NOTES.rows((edition, number, len(pages), page) for number, page in enumerate(pages))


def from_rows(rows: pa.Table) -> dict[str, str]:
    """The latest edition that is whole."""
    editions: defaultdict[int, dict[int, str]] = defaultdict(dict)
    notes: dict[int, str] = {}
    for row in rows.sort_by([(name, "ascending") for name in NOTES.key]).to_pylist():
        pages = editions[row["edition"]]
        pages[row["page"]] = row["content"]
        if len(pages) == row["pages"]:
            notes = pages
    if not notes:
        return {}
    return msgspec.json.decode(
        zlib.decompress(base64.b64decode("".join(notes.values()))), type=dict[str, str]
    )
