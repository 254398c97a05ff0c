"""Tables that are read one parent at a time: a list's members, and a form's submissions."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from crmferry.catalog.account import Catalog
from crmferry.catalog.schema import Column, Table, Type
from crmferry.catalog.tables import FORM_SUBMISSIONS, LIST_MEMBERSHIPS
from crmferry.catalog.values import EPOCH, parse
from crmferry.errors import RefusedError
from crmferry.hubspot import lists
from crmferry.hubspot.client import Client
from crmferry.hubspot.paging import stuck

Bookmark = tuple[str, int]
"""HubSpot's cursor, and the record id that it goes on from."""


@dataclass(frozen=True)
class Stretch:
    """All of one parent's rows from `lo` up to `hi` in its order, where None leaves a side open."""

    parent: str
    rows: pa.Table
    lo: Any
    hi: Any
    bookmark: Bookmark | None = None
    """Where to go on from, if that can be done in another run."""

    @property
    def nbytes(self) -> int:
        return int(self.rows.nbytes) + 1000


Stretches = AsyncGenerator[Stretch, None]


@dataclass(frozen=True)
class Family:
    table: Table
    """Its first column is the parent's id."""
    order: Column
    dated: Column
    parents: Callable[[Catalog], Awaitable[dict[str, int | None]]]
    """Gives each parent's size, where HubSpot says."""
    read: Callable[[Client, str, Bookmark | None], Stretches]


def _moment(value: object) -> datetime | None:
    with contextlib.suppress(ValueError):
        moment: datetime | None = parse(None if value is None else str(value), Type.TIMESTAMP)
        return moment
    return None


async def _lists(catalog: Catalog) -> dict[str, int | None]:
    # Not from the catalog, whose sizes can be an hour old while polling.
    sizes = {str(each["listId"]): lists.size_of(each) or "" for each in await lists.lists(catalog.client)}
    return {id_: int(size) if size.isdecimal() else None for id_, size in sizes.items()}


async def _members(client: Client, list_id: str, bookmark: Bookmark | None) -> Stretches:
    after, lo = bookmark or (None, 0)
    async for page in lists.members(client, list_id, after):
        rows = [
            (list_id, int(each["recordId"]), _moment(each.get("membershipTimestamp")))
            for each in page.results
        ]
        if any(id_ < lo for _, id_, _ in rows):
            raise stuck(f"list {list_id}")
        hi = max((id_ + 1 for _, id_, _ in rows), default=lo)
        following = (page.after, hi) if page.after else None
        yield Stretch(list_id, LIST_MEMBERSHIPS.rows(rows), lo, hi if following else None, following)
        lo = hi


async def _forms(catalog: Catalog) -> dict[str, int | None]:
    return {str(form["id"]): None for form in await catalog.forms() if lists.has_submissions(form)}


class _Submission(NamedTuple):
    """A row of `FORM_SUBMISSIONS`."""

    form_id: str
    id: str
    at: datetime
    page_url: str | None
    email: str | None
    values: str


async def _submissions(client: Client, form_id: str, _: Bookmark | None) -> Stretches:
    waiting: list[_Submission] = []
    twins: Counter[str] = Counter()
    hi: datetime | None = None
    try:
        async for page in lists.submissions(client, form_id):
            waiting += (_submission(form_id, each, twins) for each in page.results)
            if hi and any(row.at >= hi for row in waiting):
                raise stuck(f"the submissions of form {form_id}")
            if page.after and not waiting:
                continue
            # The oldest millisecond of a page may go on in the next.
            lo = min(row.at for row in waiting) + timedelta(milliseconds=1) if page.after else None
            ready = {row.id: row for row in waiting if lo is None or row.at >= lo}
            yield Stretch(form_id, FORM_SUBMISSIONS.rows(ready.values()), lo, hi)
            waiting, hi = [row for row in waiting if row.id not in ready], lo
    except RefusedError as error:
        if not lists.is_without_submissions(error.body):
            raise


def _submission(form_id: str, given: dict[str, Any], twins: Counter[str]) -> _Submission:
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
    at = _moment(given.get("submittedAt")) or EPOCH
    return _Submission(form_id, str(id_), at, given.get("pageUrl") or None, email, spelled.decode())


MEMBERS = Family(
    LIST_MEMBERSHIPS,
    LIST_MEMBERSHIPS.by_name["record_id"],
    LIST_MEMBERSHIPS.by_name["added_at"],
    _lists,
    _members,
)
_SUBMITTED = FORM_SUBMISSIONS.by_name["submitted_at"]
SUBMISSIONS = Family(FORM_SUBMISSIONS, _SUBMITTED, _SUBMITTED, _forms, _submissions)
FAMILIES = {family.table: family for family in (MEMBERS, SUBMISSIONS)}
