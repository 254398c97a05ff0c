"""A push to an object table, step by step."""

import math
from collections.abc import Mapping, Sequence

from crmferry import runtime, tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.headers import Finder
from crmferry.errors import UsageError
from crmferry.hubspot.scopes import lacking_scopes
from crmferry.hubspot.types import ObjectType
from crmferry.hubspot.writes import BATCH
from crmferry.options.push import PushOptions
from crmferry.pushing.fields import Field
from crmferry.pushing.journal import Journal
from crmferry.pushing.kind import PLANNING
from crmferry.pushing.plan import Action
from crmferry.pushing.records.applier import Applier
from crmferry.pushing.records.cell_rules import CellRules
from crmferry.pushing.records.columns import Columns, finder_for
from crmferry.pushing.records.combining import combine
from crmferry.pushing.records.context import Context
from crmferry.pushing.records.draft import Draft
from crmferry.pushing.records.layout import Layout, lay_out
from crmferry.pushing.records.lookup import Lookup
from crmferry.pushing.records.planner import Planner
from crmferry.pushing.records.settling import settle_earlier
from crmferry.pushing.sameness import digest
from crmferry.pushing.sources.base import Source
from crmferry.pushing.worksheet import Worksheet
from crmferry.summaries.push import PushSummary


class RecordPush:
    def __init__(
        self, catalog: Catalog, object_type: ObjectType, journal: Journal, options: PushOptions
    ) -> None:
        self._context = Context(catalog, journal, Lookup(catalog, object_type, journal), options)
        self._type = object_type
        self._layout = Layout()
        self._columns = Columns()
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
        # The mapped columns may include sensitive ones, which the finder leaves out.
        mapped = [each.column for each in (*layout.values, *layout.keys)]
        self._columns = Columns([*(await self.finder()).columns, *mapped])
        for key in layout.keys:
            context.lookup.check(key.column, "--key")
        self._check_journal_knows_source_key()
        if not options.compare and not options.overwrite and self._is_dated(source):
            raise UsageError(
                "This is an export, and --no-compare would revert what others have changed since. "
                "Drop it, or add --overwrite."
            )
        summary.key = options.source_key or (layout.keys[0].name if layout.keys else None)
        summary.columns = {each.mapped.header: each.name for each in layout.values}
        summary.skipped_columns = layout.skipped
        summary.warnings += layout.warnings
        return layout.fields

    def _is_dated(self, source: Source) -> bool:
        return bool(self._layout.exported or source.exported_at)

    def _check_journal_knows_source_key(self) -> None:
        options, table = self._context.options, self._type.table
        if not options.source_key or options.new_journal:
            return
        if not self._context.journal.remembered(table, [self._source_key_mark]):
            raise UsageError(
                f"This machine has no journal of {table} by {options.source_key}, so every row would be "
                "created. If that is right, add --new-journal. If they were pushed from elsewhere, push from there, "
                "or set CRMFERRY_HOME to a copy of its folder."
            )

    async def plan(self, source: Source, run: str, sheet: Worksheet, summary: PushSummary) -> None:
        context, progress = self._context, runtime.current().progress
        planner = await self._planner(source, run)

        async def plan_batch(batch: list[Draft]) -> None:
            sheet.add(await planner.plan(batch))
            progress.advance(PLANNING, len(batch))

        await tasks.for_each(planner.batches(), plan_batch, context.catalog.client.connections)
        fields = {each.name: each for each in self._layout.values}
        changes, linked = await tasks.off_loop(combine, context, sheet, fields)

        planned = sheet.planned()
        summary.changes = dict(changes.most_common())
        # Archives are read back, and links are read before they are written.
        counts = [*planned.values(), planned.get("archive", 0), linked, linked]
        summary.write_calls = sum(math.ceil(count / BATCH) for count in counts)
        summary.warnings += await self._warnings(planned, planner.targets.unlinked_rows)
        self.needs_consent = "archive records" if "archive" in planned else None

    async def _planner(self, source: Source, run: str) -> Planner:
        """One that knows what earlier runs did, and what this one did before it was cut short."""
        context, layout = self._context, self._layout
        catalog, journal, options = context.catalog, context.journal, context.options
        fates = await settle_earlier(catalog, context.lookup, self._columns, dry_run=options.dry_run)
        context.run = run
        context.done = journal.actions(run)
        context.confirmed = journal.confirmed(run)
        if self._is_dated(source):
            context.pushed = journal.pushed_from(self._type.table, source.name)
        currency = (await catalog.account()).company_currency
        rules = CellRules(layout, options, currency, defined=self._columns)
        return Planner(context, layout, source, columns=self._columns, rules=rules, fates=fates)

    async def _warnings(self, planned: Mapping[Action, int], unlinked: int) -> list[str]:
        warnings = []
        if self._context.options.dry_run and planned:
            granted = await self._context.catalog.client.granted_scopes()
            scopes = [] if granted is None else lacking_scopes(self._type.write_scopes, granted)
            warnings += [f"The key lacks {scope}, so the real push would fail." for scope in scopes]
        if unlinked:
            warnings.append(f"{unlinked:,} rows go without a link whose target is missing or ambiguous.")
        written = {each.name for each in self._layout.values}
        lacking = [name for name in self._type.required if name not in written]
        if "create" in planned and lacking:
            warnings.append(
                f"HubSpot will probably refuse new {self._type.table} without {' and '.join(lacking)}."
            )
        return warnings

    async def apply(self, sheet: Worksheet, summary: PushSummary) -> None:
        if self._context.options.source_key:
            self._context.journal.remember(self._type.table, self._source_key_mark)
        applier = Applier(self._context, sheet, self._columns)
        await applier.apply()
        summary.warnings += applier.warnings
