"""JSON Lines."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO

import msgspec

from crmferry.catalog.cells import for_json
from crmferry.catalog.schema import UNPARSED
from crmferry.exporting.formats.cells import cell_rows
from crmferry.exporting.layout import Layout, Rows


@contextlib.contextmanager
def writing(stream: BinaryIO, layout: Layout) -> Iterator[Callable[[Rows], None]]:
    converters = [for_json(column.type) for column in layout.columns]
    encoder = msgspec.json.Encoder()

    def record(cells: Sequence[object]) -> dict[str, object]:
        fields = dict(zip(layout.headers, cells, strict=True))
        if layout.columns[-1] == UNPARSED and cells[-1] is None:
            del fields[UNPARSED.name]
        return fields

    def write(rows: Rows) -> None:
        stream.write(encoder.encode_lines(map(record, cell_rows(rows, converters))))

    yield write
