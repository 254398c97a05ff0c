"""Keeps excluded properties out of `form_submissions`, where they are fields of a form."""

import re
from collections.abc import Collection
from functools import cache

import msgspec
import pyarrow as pa

from crmferry.catalog.tables import FORM_SUBMISSIONS
from crmferry.catalog.values import read_unparsed
from crmferry.destinations.base import Among
from crmferry.options.parsing import matches
from crmferry.syncing.copy.store import Store

_VALUES = "values"
EXCLUDABLE = ("email", "page_url", _VALUES)
"""The columns that can be emptied. The others say which submission it is."""


def redacted(rows: pa.Table, withheld: Collection[str]) -> pa.Table:
    """The rows without the columns and the fields that these patterns match."""

    @cache
    def is_withheld(field: str) -> bool:
        bare = re.split("[./]", field)[-1]  # a ticket's field is named as in TICKET.subject
        return any(matches(pattern, name) for pattern in withheld for name in (field, bare))

    def without_fields(cell: str | None) -> str | None:
        kept = {field: text for field, text in read_unparsed(cell).items() if not is_withheld(field)}
        return cell and msgspec.json.encode(kept, order="sorted").decode()

    for at, name in enumerate(rows.column_names if withheld else ()):
        if name in EXCLUDABLE and is_withheld(name):
            rows = rows.set_column(at, name, pa.nulls(rows.num_rows, pa.string()))
        elif name == _VALUES:
            rows = rows.set_column(
                at, name, pa.array(map(without_fields, rows[name].to_pylist()), pa.string())
            )
    return rows


def purge(store: Store) -> list[str]:
    """Redact the rows that the copy already has. Gives the forms whose rows changed."""
    changed = []
    table = store.migrated(FORM_SUBMISSIONS)
    form, withheld = table.columns[0], store.state.tables[table.name].withheld
    for form_id in store.destination.read(table.only([form.name]))[form.name].unique().to_pylist():
        of_form = Among(form, [form_id])
        rows = redacted(store.destination.read(table, of_form), withheld)
        if (diff := store.diff(table, rows, of_form)).rows:
            store.mend([diff])
            changed.append(form_id)
    return changed
