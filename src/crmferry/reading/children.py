"""Tables that are read one parent at a time: a list's members, and a form's submissions."""

import hashlib
from array import array
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.schema import Column, Table
from crmferry.catalog.tables import FORM_SUBMISSIONS, LIST_MEMBERSHIPS
from crmferry.catalog.values import EPOCH, moment
from crmferry.errors import HubSpotError, RefusedError, UnavailableError
from crmferry.hubspot import lists
from crmferry.hubspot.paging import stuck
from crmferry.reading.spans import Span, count_in
from crmferry.summaries.completeness import Completeness

_MEMBERS_A_STRETCH = 8 * lists.MEMBERS_PAGE
"""A list of up to this many is counted before any of its rows can leave a copy."""
_MOST_OUTAGES = 20
_MILLISECOND = timedelta(milliseconds=1)

Bookmark = tuple[str, int]
"""HubSpot's cursor, and the record id or the millisecond that it goes on from."""


@dataclass(frozen=True)
class Stretch:
    """All of one parent's rows from `lo` up to `hi` in its order, where None leaves a side open."""

    parent: str
    rows: pa.Table
    lo: Any
    hi: Any
    bookmark: Bookmark | None = None
    """Where to go on from, if that can be done in another run."""
    whole: bool = True
    """False if it is known to lack some rows."""

    @property
    def nbytes(self) -> int:
        return int(self.rows.nbytes) + 1000


Stretches = AsyncGenerator[Stretch, None]


class ShortfallError(HubSpotError):
    """HubSpot gave fewer of a parent's rows than it counts."""


@dataclass(frozen=True)
class Family:
    parent: str
    """What a parent is called."""
    table: Table
    """Its first column is the parent's id."""
    order: Column
    dated: Column
    page_size: int
    parents: Callable[[Catalog, Completeness], Awaitable[dict[str, int | None]]]
    """Gives each parent's size, where HubSpot says."""
    read: Callable[[Catalog, str, Bookmark | None], Stretches]

    def skipping(self, parent: str) -> str:
        return (
            f"HubSpot gives nobody the rows of {self.parent} {parent}, because of its kind, so it is skipped."
        )

    async def _never_serves(self, catalog: Catalog, parent: str, refusal: RefusedError) -> bool:
        if self.table == FORM_SUBMISSIONS and refusal.status == HTTPStatus.NOT_FOUND:
            # An archived form is still listed, but its submissions may have gone with it.
            archived = {form["id"] for form in await catalog.forms() if form.get("archived")}
            if parent in archived:
                return True
        return lists.is_never_served(refusal.body)

    async def for_each(
        self,
        catalog: Catalog,
        parents: Iterable[str],
        read: Callable[[str], Awaitable[None]],
        completeness: Completeness,
        at_once: int,
    ) -> tuple[list[str], dict[str, str]]:
        """Take the parents through `read`. One parent's trouble does not stop the others.

        Gives the parents that HubSpot never serves, and for each that was not read whole, why.
        """
        never_served: list[str] = []
        unread: dict[str, HubSpotError] = {}
        outages: list[UnavailableError] = []

        async def guarded(parent: str) -> None:
            try:
                await read(parent)
            except (RefusedError, ShortfallError) as error:
                if isinstance(error, RefusedError) and await self._never_serves(catalog, parent, error):
                    never_served.append(parent)
                    completeness.pass_over(f"{self.parent} {parent}")
                else:
                    unread[parent] = error
            except UnavailableError as error:
                await catalog.client.confirm()  # if HubSpot is down altogether, this ends the run
                outages.append(error)
                if len(outages) > _MOST_OUTAGES:
                    raise

        await tasks.for_each(parents, guarded, at_once)
        if outages:
            raise outages[0]
        if unread:  # a parent that was deleted meanwhile has no rows to miss
            catalog.forget(f"{self.parent}s")
            unread = {id_: unread[id_] for id_ in await self.parents(catalog, completeness) if id_ in unread}
        return never_served, {
            id_: f"The rows of {self.parent} {id_} were not all read. {error}"
            for id_, error in unread.items()
        }


async def _lists(catalog: Catalog, completeness: Completeness) -> dict[str, int | None]:
    if shortfall := (await catalog.lists()).shortfall:
        completeness.note("partial", shortfall)
    sizes = {str(each["listId"]): lists.size_of(each) or "" for each in await catalog.lists()}
    return {id_: int(size) if size.isdecimal() else None for id_, size in sizes.items()}


_Member = tuple[str, int, datetime | None]


def _members_in(list_id: str, results: list[dict[str, Any]]) -> list[_Member]:
    return [(list_id, int(each["recordId"]), moment(each.get("membershipTimestamp"))) for each in results]


async def _members(catalog: Catalog, list_id: str, bookmark: Bookmark | None) -> Stretches:
    after, lo = bookmark or (None, 0)
    hi, seen = lo, array("q")
    rows: list[_Member] = []
    async for page in lists.members(catalog.client, list_id, after):
        members = _members_in(list_id, page.results)
        ids = sorted({id_ for _, id_, _ in members})
        if ids and ids[0] < hi:
            raise stuck(f"list {list_id}")
        rows += members
        seen.extend(ids)
        hi = ids[-1] + 1 if ids else hi
        if page.after and len(rows) >= _MEMBERS_A_STRETCH:
            yield Stretch(list_id, LIST_MEMBERSHIPS.rows(rows), lo, hi, (page.after, hi))
            rows, lo = [], hi
    if not bookmark and len(seen) < await _size(catalog, list_id, page.total):
        more, lacking = await _read_again(catalog, list_id, seen)
        rows += more
        if lacking:
            yield Stretch(list_id, LIST_MEMBERSHIPS.rows(rows), lo, None, whole=False)
            raise ShortfallError(f"HubSpot counts {len(seen) + lacking:,} members, but gives {len(seen):,}.")
    yield Stretch(list_id, LIST_MEMBERSHIPS.rows(rows), lo, None)


async def _size(catalog: Catalog, list_id: str, total: int | None) -> int:
    """The total that came with the members, or else the list's own size."""
    return ((await _lists(catalog, Completeness())).get(list_id) or 0) if total is None else total


async def _read_again(catalog: Catalog, list_id: str, seen: Sequence[int]) -> tuple[list[_Member], int]:
    """The members that a first read did not give, and how many are lacking still.

    If the two reads differ, the list is being edited, which explains the difference.
    """
    more: list[_Member] = []
    count = 0
    async for page in lists.members(catalog.client, list_id, None):
        members = _members_in(list_id, page.results)
        more += (row for row in members if not count_in(seen, Span(row[1], row[1] + 1)))
        count += len(members)
    if more or count != len(seen):
        return more, 0
    if page.total is None:
        catalog.forget("lists")
    return [], max(0, await _size(catalog, list_id, page.total) - count)


async def _forms(catalog: Catalog, completeness: Completeness) -> dict[str, int | None]:
    forms = await catalog.forms()
    for form in forms:
        if not lists.has_submissions(form):
            completeness.pass_over(f"form {form['id']}")
    return {str(form["id"]): None for form in forms if lists.has_submissions(form)}


class _Submission(NamedTuple):
    """A row of `FORM_SUBMISSIONS`."""

    form_id: str
    id: str
    at: datetime
    page_url: str | None
    email: str | None
    values: str


async def _submissions(catalog: Catalog, form_id: str, bookmark: Bookmark | None) -> Stretches:
    waiting: list[_Submission] = []
    twins: Counter[str] = Counter()
    cursor, hi = (bookmark[0], EPOCH + bookmark[1] * _MILLISECOND) if bookmark else ("", None)
    done, back_to = hi, cursor
    async for page in lists.submissions(catalog.client, form_id, cursor or None):
        rows = [_submission(form_id, each, twins) for each in page.results]
        if bookmark and cursor == bookmark[0] != "" and done:
            # The cursor may have come to mean a later place, and the rows before it must not seem gone.
            done = hi = min(done, max((row.at for row in rows), default=EPOCH))
        waiting += (row for row in rows if not (done and row.at >= done))
        if hi and any(row.at >= hi for row in waiting):
            raise stuck(f"the submissions of form {form_id}")
        if waiting or not page.after:
            # The oldest millisecond of a page may go on in the next, so a later run begins where that did.
            lo = min(row.at for row in waiting) + _MILLISECOND if page.after else None
            back_to = back_to if lo == hi else cursor
            ready = {row.id: row for row in waiting if lo is None or row.at >= lo}
            onward = (back_to, (lo - EPOCH) // _MILLISECOND) if lo else None
            yield Stretch(form_id, FORM_SUBMISSIONS.rows(ready.values()), lo, hi, onward)
            waiting, hi = [row for row in waiting if row.id not in ready], lo
        cursor = page.after or ""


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
    at = moment(given.get("submittedAt")) or EPOCH
    return _Submission(form_id, str(id_), at, given.get("pageUrl") or None, email, spelled.decode())


MEMBERS = Family(
    "list",
    LIST_MEMBERSHIPS,
    LIST_MEMBERSHIPS.by_name["record_id"],
    LIST_MEMBERSHIPS.by_name["added_at"],
    lists.MEMBERS_PAGE,
    _lists,
    _members,
)
_SUBMITTED = FORM_SUBMISSIONS.by_name["submitted_at"]
SUBMISSIONS = Family(
    "form", FORM_SUBMISSIONS, _SUBMITTED, _SUBMITTED, lists.SUBMISSIONS_PAGE, _forms, _submissions
)
FAMILIES = {family.table: family for family in (MEMBERS, SUBMISSIONS)}
