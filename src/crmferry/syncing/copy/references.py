"""The owners, stages and options that lately changed records refer to. A look-up may be too old to have them."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from crmferry.catalog.schema import UPDATED_AT, Column, Type


class References:
    def __init__(self) -> None:
        self.since: datetime | None = None
        """When the look-ups were read. An older record cannot refer to anything newer."""
        self.values: defaultdict[str, set[str]] = defaultdict(set)
        """By column name."""

    def note(self, columns: Sequence[Column], rows: pa.Table) -> None:
        if self.since is None:
            return
        lately = pc.greater_equal(rows[UPDATED_AT.name], pa.scalar(self.since, Type.TIMESTAMP.arrow))
        if not pc.any(lately).as_py():
            return
        for column in columns:
            if column.source and column.source.type == "enumeration" and column.type == Type.TEXT:
                for text in rows[column.name].filter(lately).drop_null().unique().to_pylist():
                    self.values[column.name].update(text.split(";") if column.source.multiple else [text])
