"""A push to an object table, step by step."""

import math
from collections.abc import Sequence

from crmferry import runtime, tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.headers import Finder
from crmferry.catalog.schema import Column
from crmferry.errors import UsageError
from crmferry.hubspot.account import granted_scopes, lacking_scopes
from crmferry.hubspot.types import ObjectType
from crmferry.hubspot.writes import BATCH
from crmferry.options.push import PushOptions
from crmferry.pushing.fields import Field, digest
from crmferry.pushing.journal import Journal
from crmferry.pushing.kind import PLANNING
from crmferry.pushing.records.applier import Applier
from crmferry.pushing.records.cells import CellRules
from crmferry.pushing.records.combining import combine
from crmferry.pushing.records.context import Context
from crmferry.pushing.records.layout import Layout, finder_for, lay_out
from crmferry.pushing.records.lookup import Lookup
from crmferry.pushing.records.planner import Draft, Planner
from crmferry.pushing.records.settling import settle_earlier
from crmferry.pushing.sources.base import Source
from crmferry.pushing.worksheet import Worksheet
from crmferry.summaries.push import PushSummary


class Records:
    def __init__(
        self, catalog: Catalog, object_type: ObjectType, journal: Journal, options: PushOptions
    ) -> None:
        self._context = Context(catalog, journal, Lookup(catalog, object_type, journal), options, "")
        self._type = object_type
        self._layout = Layout()
        self._columns: dict[str, Column] = {}
        self.own_export = False
        self.needs_consent: str | None = None

    async def finder(self) -> Finder:
        return await finder_for(self._context.catalog, self._type)

    @property
    def _source_key_mark(self) -> str:
        return digest("journal for", (self._context.options.source_key or "").lower())

    async def map(self, source: Source, summary: PushSummary) -> Sequence[Field]:
        context, options = self._context, self._context.options
        self._layout = layout = await lay_out(context.catalog, self._type, source, options)
        self.own_export = layout.own_export
        columns = [*(await self.finder()).columns, *(each.column for each in (*layout.values, *layout.keys))]
        self._columns = {column.property_name: column for column in columns if column.source}
        for key in layout.keys:
            context.lookup.check(key.column, "--key")
        if (
            options.source_key
            and not options.new_journal
            and not context.journal.remembered(self._type.table, [self._source_key_mark])
        ):
            raise UsageError(
                f"This machine has no journal of {self._type.table} by {options.source_key}, so every row would be "
                "created. If that is right, add --new-journal. If they were pushed from elsewhere, push from there, "
                "or set CRMFERRY_HOME to a copy of its folder."
            )
        if not options.compare and not options.overwrite and (layout.exported or source.exported_at):
            raise UsageError(
                "This is an export, and --no-compare would revert what others have changed since. "
                "Drop it, or add --overwrite."
            )
        summary.key = options.source_key or (layout.keys[0].name if layout.keys else None)
        summary.columns = {each.mapped.header: each.name for each in layout.values}
        summary.skipped_columns = layout.read_only
        return layout.fields

    async def plan(self, source: Source, run: str, sheet: Worksheet, summary: PushSummary) -> None:
        context, layout, progress = self._context, self._layout, runtime.current().progress
        catalog, options = context.catalog, context.options
        fates = await settle_earlier(catalog, context.lookup, self._columns, dry_run=options.dry_run)
        journal = context.journal
        context.run, context.done, context.confirmed = run, journal.actions(run), journal.confirmed(run)
        if layout.exported or source.exported_at:
            context.pushed = journal.pushed_from(self._type.table, source.name)
        rules = CellRules(layout, options, (await catalog.account()).company_currency, list(self._columns))
        planner = Planner(context, layout, rules, fates, source.exported_at)

        async def plan_batch(batch: list[Draft]) -> None:
            sheet.add(await planner.plan(batch))
            progress.advance(PLANNING, len(batch))

        await tasks.for_each(planner.batches(source.rows()), plan_batch, catalog.client.connections)
        changes, linked = await tasks.off_loop(
            combine, context, sheet, {each.name: each for each in layout.values}
        )
        planned = sheet.planned()
        summary.changes = dict(changes.most_common())
        # Archives are read back, and links are read before they are written.
        batches = [*planned.values(), planned.get("archive", 0), linked, linked]
        summary.write_calls = sum(math.ceil(count / BATCH) for count in batches)
        if options.dry_run and planned and (granted := await granted_scopes(catalog.client)) is not None:
            summary.warnings += (
                f"The key lacks {scope}, so the real push would fail."
                for scope in lacking_scopes(self._type.write_scopes, granted)
            )
        if unlinked := planner.targets.unlinked_rows:
            summary.warnings.append(
                f"{unlinked:,} rows go without a link whose target is missing or ambiguous."
            )
        self.needs_consent = "archive records" if "archive" in planned else None
        if "create" in planned and (
            lacking := [name for name in self._type.required if name not in summary.columns.values()]
        ):
            summary.warnings.append(
                f"HubSpot will probably refuse new {self._type.table} without {' and '.join(lacking)}."
            )

    async def apply(self, sheet: Worksheet, summary: PushSummary) -> None:
        if self._context.options.source_key:
            self._context.journal.remember(self._type.table, self._source_key_mark)
        applier = Applier(self._context, sheet, self._columns)
        await applier.apply()
        summary.warnings += applier.warnings
