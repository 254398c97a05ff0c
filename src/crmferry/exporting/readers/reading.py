"""What every reader is given."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from crmferry import runtime
from crmferry.catalog.account import Catalog
from crmferry.exporting.plan import Plan
from crmferry.hubspot.records import SEARCH_PAGE, Query
from crmferry.hubspot.types import ObjectType
from crmferry.reading.batches import Page, Shape
from crmferry.reading.scan import Scan
from crmferry.summaries.completeness import Completeness

Deliver = Callable[[pa.Table], Awaitable[None]]


@dataclass(frozen=True)
class Reading:
    catalog: Catalog
    plan: Plan
    limit: int | None
    """How many rows may be enough. None if all must be read, as for sorting."""
    deliver: Deliver
    completeness: Completeness

    def fall_short(self, reason: str) -> None:
        """Go on, although some rows were not read."""
        self.completeness.note("partial", reason)
        self.plan.warn(reason)

    def scan(self, object_type: ObjectType, shape: Shape, query: Query | None = None) -> Scan:
        return Scan(
            object_type,
            shape,
            query=query,
            may_lag=query is not None,
            serial=self.limit is not None,
            page_size=self.plan.options.batch_size or SEARCH_PAGE,
            on_total=partial(runtime.current().progress.expect, self.plan.entry.name),
        )

    def advance(self, pages: Sequence[Page]) -> None:
        runtime.current().progress.advance(self.plan.entry.name, sum(len(page.ids) for page in pages))
