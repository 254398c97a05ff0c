"""`push`: read the source, map, plan, apply, confirm. A dry run is the same, stopped after the plan."""

import contextlib
from dataclasses import fields, replace
from functools import partial

from crmferry import runtime, tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.names import Objects
from crmferry.errors import UsageError
from crmferry.hubspot.types import ObjectType
from crmferry.options.push import PushOptions
from crmferry.pushing import subscriptions
from crmferry.pushing.consent import ask
from crmferry.pushing.fields import digest, survey_source
from crmferry.pushing.journal import exclusively, open_journal
from crmferry.pushing.kind import PLANNING, Kind
from crmferry.pushing.mapping import recogniser
from crmferry.pushing.notation.base import Conventions
from crmferry.pushing.records.kind import Records
from crmferry.pushing.results import results_file
from crmferry.pushing.sources import open_source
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
    "again",
    "compare",
)
"""The options that, with the rows, make two pushes the same command."""


async def push(options: PushOptions) -> PushSummary:
    zone = parse_zone(options.timezone) if options.timezone else None
    async with open_account(options) as catalog, contextlib.AsyncExitStack() as stack:
        object_type = await _object_type(catalog, options.object)
        table, now = object_type.table if object_type else subscriptions.NAME, catalog.client.now
        account = await catalog.account()
        if not options.dry_run:
            await stack.enter_async_context(exclusively(account.id, table))
        journal = stack.enter_context(open_journal(account.id, now(), create=not options.dry_run))
        kind: Kind = (
            Records(catalog, object_type, journal, options)
            if object_type
            else subscriptions.SubscriptionPush(catalog, journal, options)
        )
        summary = PushSummary(object=table, account_id=account.id, dry_run=options.dry_run)

        write_results = stack.enter_context(results_file(options, summary))
        opening = open_source(options, recogniser(await kind.finder(), options), options.parameter or ())
        source = await tasks.off_loop(stack.enter_context, opening)
        summary.warnings += source.warnings
        if not source.headers:  # JSON Lines and dicts have none without a row
            return metered(summary, catalog.client)
        read = await kind.map(source, summary)
        conventions = Conventions(
            zone or account.zone, options.date_format, options.decimal, own_export=kind.own_export
        )
        content, rows = await tasks.off_loop(survey_source, source, read, conventions)

        signature = digest(table, content, *(getattr(options, name) for name in _DEFINING))
        run = journal.unfinished(signature) or journal.new_run(now())
        sheet = stack.enter_context(contextlib.closing(Worksheet()))
        progress = runtime.current().progress
        progress.expect(PLANNING, rows)
        try:
            await kind.plan(source, run, sheet, summary)
        finally:
            progress.finish(PLANNING)
        _sum_up(summary, sheet)
        _check_guards(options, sheet)
        write_results.check(source, rows)

        if not options.dry_run:
            if sheet.planned() and not options.yes:
                await ask(
                    metered(replace(summary, dry_run=True, results=None), catalog.client), kind.needs_consent
                )
            summary.run = run
            journal.begin(run, table, options.mode, source.name, signature, now())
            await kind.apply(sheet, summary)
            _sum_up(summary, sheet)
            journal.finish(run, sheet.counts(), sheet.verdicts("rejected", "unconfirmed"))
        await tasks.off_loop(partial(write_results.write, source, sheet.verdicts()))
        return metered(summary, catalog.client)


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
