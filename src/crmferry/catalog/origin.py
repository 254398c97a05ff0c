"""The column `_origin`, by which a push knows where and when a row of an export or a results file was read.

It is a text such as `deals/42/2027-01-04T17:35:19.452Z`, since a spreadsheet would round a date or a number.
"""

import re
from datetime import UTC, datetime
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from crmferry.catalog.schema import Column

ORIGIN = Column("_origin")
_FORM = re.compile(r"([^/]+)/(\d{1,18})(?:/(\d{4}-\d\d-\d\dT[\d:.]+Z))?")


class Origin(NamedTuple):
    table: str
    account_id: int
    as_of: datetime | None = None
    """The row shows its record as it was at this time."""

    @classmethod
    def parse(cls, text: str) -> "Origin":
        found = _FORM.fullmatch(text)
        if not found:
            raise ValueError(
                f"{text!r:.80} is not what crmferry wrote there. Put that back, or clear the cell."
            )
        return cls(found[1], int(found[2]), datetime.fromisoformat(found[3]) if found[3] else None)

    def __str__(self) -> str:
        place = f"{self.table}/{self.account_id}"
        if self.as_of is None:
            return place
        return (
            f"{place}/{self.as_of.astimezone(UTC).replace(tzinfo=None).isoformat(timespec='milliseconds')}Z"
        )

    def at_each(self, moments: pa.ChunkedArray) -> pa.ChunkedArray:
        """Its text at each of these times."""
        texts = moments.cast(pa.timestamp("ms"), safe=False).cast(pa.string())
        dated = pc.binary_join_element_wise(f"{self}/", pc.replace_substring(texts, " ", "T"), "Z", "")
        return dated.fill_null(str(self))
