"""`push`: read the source, map, plan, apply, confirm. A dry run is the same, stopped after the plan."""

import contextlib
from dataclasses import dataclass, fields, replace
from datetime import tzinfo
from functools import partial

from crmferry import runtime, tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.names import Objects
from crmferry.errors import UsageError
from crmferry.hubspot.types import ObjectType
from crmferry.options.push import PushOptions
from crmferry.pushing import subscriptions
from crmferry.pushing.consent import ask
from crmferry.pushing.journal import Journal
from crmferry.pushing.journal_file import open_journal
from crmferry.pushing.kind import PLANNING, Kind
from crmferry.pushing.lock import exclusively
from crmferry.pushing.mapping import recogniser
from crmferry.pushing.notation.base import Conventions
from crmferry.pushing.records.record_push import RecordPush
from crmferry.pushing.results import Results, results_file
from crmferry.pushing.sameness import digest
from crmferry.pushing.sources import open_source
from crmferry.pushing.sources.base import Source
from crmferry.pushing.surveying import survey_source
from crmferry.pushing.worksheet import Worksheet
from crmferry.session import metered, open_account
from crmferry.spelling import parse_zone
from crmferry.summaries.push import Counts, PushSummary

_SHOWN = 10
_DEFINING = (
    "mode",
    "key",
    "source_key",
    "map",
    "ignore",
    "value",
    "clear_blanks",
    "link",
    "date_format",
    "decimal",
    "timezone",
    "again",
    "compare",
)
"""The options that, with the rows, make two pushes the same command."""


async def push(options: PushOptions) -> PushSummary:
    zone = parse_zone(options.timezone) if options.timezone else None
    async with open_account(options) as catalog, contextlib.AsyncExitStack() as stack:
        object_type = await _object_type(catalog, options.object)
        table = object_type.table if object_type else subscriptions.NAME
        account = await catalog.account()
        if not options.dry_run:
            await stack.enter_async_context(exclusively(account.id, table))
        journal = stack.enter_context(
            open_journal(account.id, catalog.client.now(), create=not options.dry_run)
        )
        kind: Kind = (
            RecordPush(catalog, object_type, journal, options)
            if object_type
            else subscriptions.SubscriptionPush(catalog, journal, options)
        )
        summary = PushSummary(object=table, account_id=account.id, dry_run=options.dry_run)

        results = stack.enter_context(results_file(options, summary))
        is_header = recogniser(await kind.finder(), options)
        source = await tasks.off_loop(stack.enter_context, open_source(options, is_header))
        summary.warnings += source.warnings
        if source.headers:  # JSON Lines and dicts have none without a row
            sheet = stack.enter_context(contextlib.closing(Worksheet()))
            steps = _Steps(
                catalog=catalog,
                journal=journal,
                kind=kind,
                options=options,
                source=source,
                sheet=sheet,
                summary=summary,
            )
            await steps.run(zone or account.zone, results)
        return metered(summary, catalog.client)


@dataclass(kw_only=True)
class _Steps:
    """A push, once everything that it needs is open."""

    catalog: Catalog
    journal: Journal
    kind: Kind
    options: PushOptions
    source: Source
    sheet: Worksheet
    summary: PushSummary

    async def run(self, zone: tzinfo, results: Results) -> None:
        signature, rows = await self._survey(zone)
        run = self.journal.unfinished(signature) or self.journal.new_run(self.catalog.client.now())
        await self._plan(run, rows)
        _check_guards(self.options, self.sheet)
        results.check(self.source, rows)
        if not self.options.dry_run:
            await self._ask()
            await self._apply(run, signature)
        await tasks.off_loop(partial(results.write, self.source, self.sheet.verdicts()))

    async def _survey(self, zone: tzinfo) -> tuple[str, int]:
        """Settle each column's part and format. Returns what this command is known by, and the number of rows."""
        options = self.options
        read = await self.kind.map(self.source, self.summary)
        conventions = Conventions(
            zone,
            options.date_format,
            options.decimal,
            own_export=self.kind.own_export,
            duration_unit=options.duration_unit,
        )
        content, rows = await survey_source(self.source, read, conventions)
        return digest(self.summary.object, content, *(getattr(options, name) for name in _DEFINING)), rows

    async def _plan(self, run: str, rows: int) -> None:
        progress = runtime.current().progress
        progress.expect(PLANNING, rows)
        try:
            await self.kind.plan(self.source, run, self.sheet, self.summary)
        finally:
            progress.finish(PLANNING)
        _sum_up(self.summary, self.sheet)

    async def _ask(self) -> None:
        if self.sheet.planned() and not self.options.yes:
            preview = replace(self.summary, dry_run=True, results=None)
            await ask(metered(preview, self.catalog.client), self.kind.needs_consent)

    async def _apply(self, run: str, signature: str) -> None:
        sheet, summary = self.sheet, self.summary
        summary.run = run
        self.journal.begin(
            run,
            table=summary.object,
            mode=self.options.mode,
            source=self.source.name,
            signature=signature,
            now=self.catalog.client.now(),
        )
        await self.kind.apply(sheet, summary)
        _sum_up(summary, sheet)
        self.journal.finish(run, sheet.counts(), sheet.verdicts("rejected", "unconfirmed"))


async def _object_type(catalog: Catalog, name: str) -> ObjectType | None:
    """None for subscriptions."""
    if name.lower() in (subscriptions.NAME, "subscription"):
        return None
    entry = await catalog.one(name)
    if not (isinstance(entry, Objects) and entry.type.writable):
        writable = ", ".join(each.table for each in await catalog.types() if each.writable)
        raise UsageError(
            f"{entry.name} cannot be written. Push to one of {writable} or subscriptions; for links, use --link."
        )
    await catalog.properties(entry.type)
    return entry.type


def _sum_up(summary: PushSummary, sheet: Worksheet) -> None:
    counts = sheet.counts()
    for field in fields(Counts):
        setattr(summary, field.name, counts.get(field.name, 0))
    summary.examples = list(sheet.verdicts("created", "updated", "archived", limit=_SHOWN))
    summary.problems = list(sheet.verdicts("rejected", "unconfirmed", limit=_SHOWN))


def _check_guards(options: PushOptions, sheet: Worksheet) -> None:
    planned = sheet.planned()
    # A row that is sent without a look could be either.
    creates = planned.get("create", 0) + planned.get("upsert", 0)
    changes = sum(planned.values()) - planned.get("create", 0)
    for count, most, verb, flag in (
        (creates, options.max_creates, "create", "--max-creates"),
        (changes, options.max_changes, "change", "--max-changes"),
    ):
        if most is not None and count > most:
            raise UsageError(
                f"This would {verb} {count:,} records, and {flag} is {most:,}. Nothing was written."
            )
