"""Excel."""

import contextlib
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import BinaryIO

from crmferry import spreadsheets
from crmferry.catalog.cells import Convert
from crmferry.catalog.columns import column_type
from crmferry.catalog.schema import Column, Type
from crmferry.catalog.values import spell
from crmferry.exporting.formats.cells import cell_rows
from crmferry.exporting.layout import Layout, Rows


class _Plain(Decimal):
    """A number that is written without an exponent, should it have too many digits for Excel."""

    def __str__(self) -> str:
        return spell(Decimal(self))


def _converter(column: Column) -> Convert:
    is_id = column.type == Type.BIGINT and (
        column.source is None or column_type(column.source) == Type.BIGINT
    )
    if is_id:
        return str
    if column.type == Type.DECIMAL:
        return _Plain
    return lambda value: value


@contextlib.contextmanager
def writing(stream: BinaryIO, layout: Layout, *, name: str) -> Iterator[Callable[[Rows], None]]:
    converters = list(map(_converter, layout.columns))
    # Excel's times have no zone, so the header says it.
    headers = [
        f"{header} ({layout.zone.key})" if column.type == Type.TIMESTAMP else header
        for header, column in zip(layout.headers, layout.columns, strict=True)
    ]
    with spreadsheets.sheet(stream, name, headers) as add:

        def write(rows: Rows) -> None:
            for cells in cell_rows(rows, converters, str):
                add(cells)

        yield write
