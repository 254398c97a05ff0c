"""`forms` and `form_submissions`."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Collection
from datetime import datetime, timedelta
from functools import cache
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.schema import Column, Table, Type, flag_columns, text_columns
from crmferry.catalog.values import EPOCH, from_milliseconds, moment, read_unparsed, to_milliseconds
from crmferry.errors import RefusedError
from crmferry.hubspot import lists, metadata
from crmferry.hubspot.paging import stuck
from crmferry.hubspot.types import ObjectType
from crmferry.options.parsing import matches
from crmferry.summaries.completeness import Completeness
from crmferry.tables.children import Bookmark, Children, Chunk, Chunks
from crmferry.tables.lookups import TIMES, Lookup

_MILLISECOND = timedelta(milliseconds=1)

_VALUES = "values"
EXCLUDABLE = ("email", "page_url", _VALUES)
"""The columns that can be emptied. The others say which submission it is."""


class Forms(Lookup):
    table = Table(
        "forms",
        (
            *text_columns("id", "name", "form_type"),
            *flag_columns("archived"),
            Column("field_groups", Type.JSON),
            Column("configuration", Type.JSON),
            *TIMES,
        ),
    )
    scopes = metadata.FORMS_SCOPES

    async def items(self, catalog: Catalog) -> list[dict[str, Any]]:
        return await catalog.listing(self.name, self.scopes, metadata.forms)


FORMS = Forms()


class _SubmissionRow(NamedTuple):
    """A row of `form_submissions`."""

    form_id: str
    id: str
    at: datetime
    page_url: str | None
    email: str | None
    values: str


class FormSubmissions(Children):
    order = time = Column("submitted_at", Type.TIMESTAMP)
    table = Table(
        "form_submissions",
        (
            *text_columns("form_id", "id"),
            time,
            *text_columns("page_url", "email"),
            Column(_VALUES, Type.JSON),
        ),
        ("form_id", "id"),
    )
    scopes = metadata.FORMS_SCOPES
    parent, parents_key = "form", FORMS.name
    page_size = lists.SUBMISSIONS_PAGE
    is_log = True

    async def parents(self, catalog: Catalog, completeness: Completeness) -> dict[str, int | None]:
        forms = await FORMS.items(catalog)
        for form in forms:
            if not lists.has_submissions(form):
                completeness.pass_over(f"form {form['id']}")
        return {str(form["id"]): None for form in forms if lists.has_submissions(form)}

    async def chunks(self, catalog: Catalog, parent: str, bookmark: Bookmark | None) -> Chunks:
        waiting: list[_SubmissionRow] = []
        twins: Counter[str] = Counter()
        cursor, hi = (bookmark[0], from_milliseconds(bookmark[1])) if bookmark else ("", None)
        done, back_to = hi, cursor
        async for page in lists.submissions(catalog.client, parent, cursor or None):
            rows = [_submission(parent, each, twins) for each in page.results]
            if bookmark and cursor == bookmark[0] != "" and done:
                # The cursor may have come to mean a later place, and the rows before it must not seem gone.
                done = hi = min(done, max((row.at for row in rows), default=EPOCH))
            waiting += (row for row in rows if not (done and row.at >= done))
            if hi and any(row.at >= hi for row in waiting):
                raise stuck(f"the submissions of form {parent}")
            if waiting or not page.after:
                # The oldest millisecond of a page may go on in the next, so a later run begins where that did.
                lo = min(row.at for row in waiting) + _MILLISECOND if page.after else None
                back_to = back_to if lo == hi else cursor
                ready = {row.id: row for row in waiting if lo is None or row.at >= lo}
                onward = (back_to, to_milliseconds(lo)) if lo else None
                yield Chunk(parent, self.table.rows(ready.values()), lo, hi, onward)
                waiting, hi = [row for row in waiting if row.id not in ready], lo
            cursor = page.after or ""

    async def never_serves(self, catalog: Catalog, parent: str, refusal: RefusedError) -> bool:
        # An archived form is still listed, but its submissions may have gone with it.
        gone = refusal.status == HTTPStatus.NOT_FOUND and any(
            form["id"] == parent and form.get("archived") for form in await FORMS.items(catalog)
        )
        return gone or await super().never_serves(catalog, parent, refusal)

    async def sensitive_fields(self, catalog: Catalog, left_out: Callable[[ObjectType], bool]) -> set[str]:
        types = [each for each in await catalog.types() if is_filled_by_forms(each) and left_out(each)]
        found = await tasks.gather(map(catalog.sensitive_properties, await catalog.offered(types)))
        return {definition.name for definitions in found for definition in definitions}

    def redacted(self, rows: pa.Table, withheld: Collection[str]) -> pa.Table:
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


def _submission(form_id: str, given: dict[str, Any], twins: Counter[str]) -> _SubmissionRow:
    """One with no id is known by its content, and by its number among the `twins` that have the same."""
    values: dict[str, str] = {}
    for field in given.get("values") or ():
        name, value = str(field.get("name")), str(field.get("value") or "")
        values[name] = f"{values[name]};{value}" if name in values else value
    spelled = msgspec.json.encode(values, order="sorted")
    if not (id_ := given.get("conversionId")):
        content = hashlib.sha256(f"{given.get('submittedAt')}".encode() + spelled).hexdigest()[:24]
        twins[content] += 1
        id_ = f"{content}-{twins[content]}"
    email = values.get("email", "").strip().lower() or None
    at = moment(given.get("submittedAt")) or EPOCH
    return _SubmissionRow(form_id, str(id_), at, given.get("pageUrl") or None, email, spelled.decode())


def is_filled_by_forms(object_type: ObjectType) -> bool:
    return object_type.custom or object_type.table in ("contacts", "companies", "tickets")


FORM_SUBMISSIONS = FormSubmissions()
