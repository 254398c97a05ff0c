"""An export's rows as Python cells."""

from collections.abc import Iterator, Sequence
from typing import Any

from crmferry.catalog.cells import Convert, converted
from crmferry.exporting.layout import Rows


def cell_rows(
    rows: Rows, converters: Sequence[Convert], odd: Convert | None = None
) -> Iterator[Sequence[Any]]:
    """Each value as its column's converter makes it, and None for null. `odd` puts odd values in their cells."""
    columns = [
        converted(values.combine_chunks(), convert)
        for values, convert in zip(rows.table.columns, converters, strict=True)
    ]
    if odd:
        for (row, column), text in rows.odd.items():
            columns[column][row] = odd(text)
    return zip(*columns, strict=True)
