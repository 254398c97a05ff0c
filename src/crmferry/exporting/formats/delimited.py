"""CSV and TSV."""

import contextlib
import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO

from crmferry.catalog.schema import Type
from crmferry.catalog.values import spell
from crmferry.exporting.formats.cells import cell_rows
from crmferry.exporting.layout import Layout, Rows
from crmferry.spreadsheets import guarded


@contextlib.contextmanager
def writing(
    stream: BinaryIO, layout: Layout, *, delimiter: str, raw: bool, is_file: bool
) -> Iterator[Callable[[Rows], None]]:
    text = str if raw else guarded
    converters = [text if column.type in (Type.TEXT, Type.JSON) else spell for column in layout.columns]

    def write(rows: Iterable[Sequence[object]]) -> None:
        lines = io.StringIO()
        csv.writer(lines, delimiter=delimiter).writerows(rows)
        stream.write(lines.getvalue().encode())

    if is_file and not raw:
        stream.write("\ufeff".encode())  # without it, Excel takes UTF-8 for the system's code page
    write([list(map(text, layout.headers))])
    yield lambda rows: write(cell_rows(rows, converters, None if raw else guarded))
