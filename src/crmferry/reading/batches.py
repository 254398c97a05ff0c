"""Records as Arrow: first as HubSpot's text, which is cheap to hold, and then typed in bulk."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa

from crmferry.catalog.columns import object_table
from crmferry.catalog.schema import Column, Type
from crmferry.catalog.values import parse_column, spell_unparsed
from crmferry.hubspot.records import HISTORY_PAGE, MERGED_IDS, PAGE, Record, Version
from crmferry.spans import Span


@dataclass(frozen=True)
class Page:
    ids: list[int]
    created: list[str | None]
    updated: list[str | None]
    texts: pa.StructArray
    merged: dict[int, int]
    """For each record that was merged into one of these, its survivor."""
    span: Span | None = None
    """The ids that were looked through to find these."""
    history: dict[int, dict[str, list[Version]]] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return int(self.texts.get_total_buffer_size()) + 200 * (
            len(self.ids) + sum(len(each) for one in self.history.values() for each in one.values())
        )


@dataclass(frozen=True, eq=False)
class Shape:
    """The property columns that a read asks for."""

    columns: Sequence[Column] = ()
    history: Sequence[str] = ()
    """The properties whose past values it asks for too."""

    @property
    def page_size(self) -> int:
        return HISTORY_PAGE if self.history else PAGE

    @cached_property
    def names(self) -> list[str]:
        return [column.property_name for column in self.columns]

    @cached_property
    def _struct(self) -> pa.DataType:
        # One field is always there, since a struct without any has no length.
        return pa.struct([(name, pa.string()) for name in self.names or [MERGED_IDS]])

    def page(self, records: Sequence[Record], span: Span | None = None) -> Page:
        return Page(
            [record.id for record in records],
            [record.created_at for record in records],
            [record.updated_at for record in records],
            pa.array([record.properties for record in records], self._struct),
            {loser: record.id for record in records for loser in record.merged_ids},
            span,
            {record.id: record.history for record in records if record.history},
        )

    def typed(self, pages: Sequence[Page]) -> pa.Table:
        """The pages as rows of an object table. Typing many at once is twice as fast as each alone."""
        texts = pa.concat_arrays([page.texts for page in pages] or [pa.array([], self._struct)])
        ids = [id_ for page in pages for id_ in page.ids]
        unparsed: defaultdict[int, dict[str, str]] = defaultdict(dict)
        arrays = [pa.array(ids, pa.int64())]
        for position, column in enumerate(self.columns):
            values, odd = parse_column(texts.field(position), column.type)
            arrays.append(values)
            for row, text in odd.items():
                unparsed[row][column.property_name] = text
        for times in (
            [t for page in pages for t in page.created],
            [t for page in pages for t in page.updated],
        ):
            arrays.append(parse_column(pa.array(times, pa.string()), Type.TIMESTAMP)[0])
        arrays.append(pa.array([spell_unparsed(unparsed.get(row)) for row in range(len(ids))], pa.string()))
        return pa.table(arrays, schema=object_table("", self.columns).arrow)
