"""The first pass over a source, which settles how each column's cells are read."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from crmferry.pushing.fields import Field
from crmferry.pushing.notation import survey
from crmferry.pushing.notation.base import Conventions, Survey
from crmferry.pushing.sources.base import Source


def survey_source(source: Source, fields: Iterable[Field], conventions: Conventions) -> tuple[str, int]:
    """Give each field its reader. Returns a digest of the source's rows, and their number."""
    surveys = [(field, _survey_for(field, conventions)) for field in fields]
    watching = [
        (field.mapped.position, each.see) for field, each in surveys if field.mapped.position is not None
    ]
    content = hashlib.blake2b(repr(source.headers).encode(errors="replace"))
    count = 0
    for row in source.rows():
        count += 1
        content.update(repr(row.cells).encode(errors="replace"))
        if row.flaw:
            continue
        for position, see in watching:
            cell = row.cells[position]
            if cell is not None:
                see(cell)
    for field, each in surveys:
        if field.mapped.constant:
            each.see(field.mapped.constant)
        field.reader = each.reader()
    return content.hexdigest(), count


def _survey_for(field: Field, conventions: Conventions) -> Survey:
    zone = field.mapped.zone or conventions.zone
    return survey(field.mapped.header, field.column.type, replace(conventions, zone=zone))
