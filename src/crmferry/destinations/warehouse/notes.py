"""The notes as rows that every warehouse can hold. A new edition is added whole before the old is removed."""

import base64
import time
import zlib
from collections import defaultdict
from collections.abc import Mapping

import msgspec

from crmferry.catalog.schema import Column, Table, Type
from crmferry.destinations.base import BOOKKEEPING
from crmferry.destinations.warehouse.loading import Load
from crmferry.destinations.warehouse.store import TableStore

_NOTES = Table(
    f"{BOOKKEEPING}notes",
    (*(Column(name, Type.BIGINT) for name in ("edition", "page", "pages")), Column("content")),
    ("edition", "page"),
)
_PAGE = 60_000  # Redshift's texts hold 65,535 bytes


class Notes:
    def __init__(self, store: TableStore) -> None:
        self._store = store
        self._edition = 0

    def load(self) -> dict[str, str]:
        """The latest edition that is whole."""
        if not self._store.tables().get(_NOTES.name):
            return {}
        editions: defaultdict[int, dict[int, str]] = defaultdict(dict)
        text = ""
        for row in (
            self._store.select(_NOTES).sort_by([(name, "ascending") for name in _NOTES.key]).to_pylist()
        ):
            self._edition = row["edition"]
            pages = editions[self._edition]
            pages[row["page"]] = row["content"]
            if len(pages) == row["pages"]:
                text = "".join(pages.values())
        return (
            msgspec.json.decode(zlib.decompress(base64.b64decode(text)), type=dict[str, str]) if text else {}
        )

    def save(self, notes: Mapping[str, str]) -> None:
        # By the clock, so that two writers cannot mix their pages.
        self._edition = max(self._edition + 1, time.time_ns())
        text = base64.b64encode(zlib.compress(msgspec.json.encode(notes))).decode()
        pages = [text[start : start + _PAGE] for start in range(0, len(text), _PAGE)]
        rows = _NOTES.rows((self._edition, number, len(pages), page) for number, page in enumerate(pages))
        self._store.write([Load(_NOTES, [rows])])
        self._store.prune(_NOTES, self._edition)
