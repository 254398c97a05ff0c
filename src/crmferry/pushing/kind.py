"""What differs between pushing records and pushing subscriptions."""

from collections.abc import Sequence
from typing import Protocol

from crmferry.catalog.headers import Finder
from crmferry.pushing.fields import Field
from crmferry.pushing.sources.base import Source
from crmferry.pushing.worksheet import Worksheet
from crmferry.summaries.push import PushSummary

PLANNING = "comparing"
WRITING = "writing"


class Kind(Protocol):
    own_export: bool
    needs_consent: str | None
    """What the plan would do that needs a yes even away from a terminal."""

    async def finder(self) -> Finder:
        """The columns that a source may have."""

    async def map(self, source: Source, summary: PushSummary) -> Sequence[Field]:
        """Give the source's columns their parts. Returns the fields whose cells will be read."""

    async def plan(self, source: Source, run: str, sheet: Worksheet, summary: PushSummary) -> None:
        """Give every row its expected verdict, and write nothing to HubSpot."""

    async def apply(self, sheet: Worksheet, summary: PushSummary) -> None: ...
