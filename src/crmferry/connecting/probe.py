"""`check --probe`: tries, read-only, each behaviour that crmferry relies on and HubSpot does not promise.

A finding is made of fixed words and status codes alone, so that the report can go into a public bug report.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from crmferry import runtime
from crmferry.catalog.account import Catalog
from crmferry.catalog.schema import columns_for
from crmferry.errors import RefusedError
from crmferry.hubspot import associations, records
from crmferry.hubspot.client import Client
from crmferry.hubspot.metadata import Property
from crmferry.hubspot.records import ID, SEARCH_DEPTH, Filter, Query, Record
from crmferry.hubspot.types import BY_TABLE
from crmferry.options.connect import ProbeOptions
from crmferry.reading.completing import SearchValues
from crmferry.reading.pages import Shape
from crmferry.session import Session, metered
from crmferry.summaries.connect import Finding, ProbeSummary

_CONTACTS = BY_TABLE["contacts"]
_NO_SUCH_ID = 2**53


@dataclass
class _Trials:
    """Each gives True if HubSpot behaves as expected, and None if this account cannot show it."""

    catalog: Catalog
    client: Client
    definitions: Sequence[Property]
    sample: Sequence[Record]

    async def _count(self, *filters: Filter) -> int:
        return await records.count(self.client, _CONTACTS, Query().where(*filters))

    async def order(self) -> bool | None:
        ids = [record.id for record in self.sample]
        return ids == sorted(ids) if len(ids) > 1 else None

    async def cursors(self) -> bool | None:
        await records.cursors_are_ids(self.client, _CONTACTS)
        return self.client.cursors_are_ids

    async def long_url(self) -> bool:
        names = [f"no_such_property_{n:04}" for n in range(660)]  # about 14,500 characters
        return await records.list_page(self.client, _CONTACTS, names, None, 1) is not None

    async def long_batch(self) -> bool:
        client, before = self.client, self.client.most_properties
        await records.batch_read(client, _CONTACTS, [_NO_SUCH_ID], [each.name for each in self.definitions])
        return client.most_properties == before

    async def search_values(self) -> bool | None:
        client, shape = self.client, Shape(columns_for(self.definitions))
        found = (await records.search(client, _CONTACTS, Query(), shape.names, limit=records.PAGE)).results
        if not found:
            return None
        ids = {record.id for record in found}
        read = await records.batch_read(client, _CONTACTS, list(ids), shape.names)
        values = SearchValues(client, shape, allowed=True)
        values.check(found, [record for record in read.results if record.id in ids])
        return values.trusted

    async def totals(self) -> bool | None:
        total = await self._count()
        return None if total < SEARCH_DEPTH else total > SEARCH_DEPTH

    async def id_ranges(self) -> bool | None:
        if not self.sample:
            return None
        return await self._count(Filter(ID, "LT", self.sample[-1].id + 1)) == len(self.sample)

    async def created(self) -> bool | None:
        """For the types whose date of creation is documented under one name and seen under another."""
        agree = []
        for each in (BY_TABLE[name] for name in ("leads", "invoices", "orders", "notes")):
            if (await self.catalog.access(each)).has_records:
                dated = Query().where(Filter(await self.catalog.created_property(each), "GTE", 0))
                agree.append(await records.count(self.client, each, dated) > 0)
        return all(agree) if agree else None

    async def wildcards(self) -> bool | None:
        for record in self.sample:
            if word := re.search("[a-z]{5}", record.properties.get("email") or ""):
                inside = Filter("email", "CONTAINS_TOKEN", f"*{word[0][1:-1]}*")
                return await self._count(inside, Filter(ID, "EQ", record.id)) == 1
        return None

    async def not_found(self) -> bool:
        read = await records.batch_read(self.client, _CONTACTS, [_NO_SUCH_ID], ())
        return str(_NO_SUCH_ID) in read.not_found

    async def recycle_bin(self) -> bool:
        await records.batch_read(self.client, BY_TABLE["meetings"], [_NO_SUCH_ID], (), archived=True)
        return True

    async def history(self) -> bool | None:
        with_email = [record.id for record in self.sample if record.properties.get("email")][:1]
        if not with_email:
            return None
        read = await records.batch_read(self.client, _CONTACTS, with_email, (), history=["email"])
        return any((record.history or {}).get("email") for record in read.results)

    async def no_links(self) -> bool | None:
        ids = [record.id for record in self.sample]
        return (
            len(await associations.read(self.client, _CONTACTS, _CONTACTS, ids)) == len(ids) if ids else None
        )

    async def impossible_pair(self) -> bool:
        return not await associations.link_types(self.client, _CONTACTS, BY_TABLE["products"])

    async def rate_headers(self) -> bool:
        return self.client.calls_per_window is not None

    async def daily_headers(self) -> bool:
        return self.client.quota.daily is not None

    async def scopes(self) -> bool:
        return await self.client.granted_scopes() is not None

    async def clock(self) -> bool:
        return abs(self.client.now().timestamp() - runtime.current().clock()) < 60


_REPORT = "Results can be wrong. Please report it."
_BEHAVIOURS: list[tuple[str, Callable[[_Trials], Awaitable[bool | None]], str]] = [
    ("Lists come in id order", _Trials.order, "A read stops with an error. Please report it."),
    ("A list can start at any id", _Trials.cursors, "Reads take two to four times as long."),
    ("A URL can have 14,500 characters", _Trials.long_url, "Wide tables take twice the calls."),
    ("A batch read takes every property name", _Trials.long_batch, "Wide tables are read in parts."),
    (
        "Search takes every name, and has the same values",
        _Trials.search_values,
        "First loads are a third slower.",
    ),
    ("Search counts past 10,000", _Trials.totals, "Finding deletes takes more searches."),
    (
        "Search counts a range of ids as a list does",
        _Trials.id_ranges,
        "Unless contacts have just changed: " + _REPORT,
    ),
    (
        "Search knows when records were created",
        _Trials.created,
        "Those tables are listed whole in every sync.",
    ),
    (
        "Search finds a part of a word between wildcards",
        _Trials.wildcards,
        "`contains` and --search: " + _REPORT,
    ),
    (
        "A batch read names the ids that it lacks",
        _Trials.not_found,
        "Deletes are not seen. Please report it.",
    ),
    ("Archived meetings can be read", _Trials.recycle_bin, "They are given the reason `gone`."),
    ("A batch read has history", _Trials.history, "Pushing an old export: " + _REPORT),
    (
        "A record without links is said to have none",
        _Trials.no_links,
        "Removed links stay. Please report it.",
    ),
    ("Types that cannot be linked have no labels", _Trials.impossible_pair, "Links take more calls."),
    ("Answers state the 10-second limit", _Trials.rate_headers, "The lowest tier's is assumed."),
    (
        "Answers state the daily quota",
        _Trials.daily_headers,
        "--quota-reserve has no effect. Usual with OAuth.",
    ),
    ("HubSpot tells the credential's scopes", _Trials.scopes, "`check` cannot say what may be written."),
    ("This machine's clock agrees with HubSpot's", _Trials.clock, "HubSpot's is used."),
]


async def probe(session: Session, options: ProbeOptions) -> ProbeSummary:
    async with session.catalog(options) as catalog:
        sample = await records.list_page(catalog.client, _CONTACTS, ["email"], None, 20)
        trials = _Trials(
            catalog, catalog.client, await catalog.properties(_CONTACTS), sample.results if sample else []
        )
        findings = []
        for behaviour, trial, otherwise in _BEHAVIOURS:
            try:
                holds, refusal = await trial(trials), ""
            except RefusedError as error:
                holds, refusal = None if error.status == 403 else False, f"HubSpot answered {error.status}. "
            note = refusal + (otherwise if holds is False else "")
            findings.append(Finding(behaviour=behaviour, holds=holds, note=note.strip()))
        return metered(ProbeSummary(findings=findings), catalog.client)
