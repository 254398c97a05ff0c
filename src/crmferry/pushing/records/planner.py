"""Plans each row against HubSpot as it is now: identify it, find its record, compare, and say what to write."""

import asyncio
from collections.abc import Iterator, Sequence

from crmferry import tasks
from crmferry.hubspot import records
from crmferry.pushing.plan import Action, Link, Write
from crmferry.pushing.records.cell_rules import CellRules, Current
from crmferry.pushing.records.columns import Columns
from crmferry.pushing.records.comparing import Comparer
from crmferry.pushing.records.context import Context
from crmferry.pushing.records.corrections import Corrections
from crmferry.pushing.records.draft import Draft, each_open
from crmferry.pushing.records.existing_links import Existing, read_existing, still_needed
from crmferry.pushing.records.finding import RecordFinder
from crmferry.pushing.records.identifying import Identifier, content_digest
from crmferry.pushing.records.layout import Layout
from crmferry.pushing.records.settling import Fates
from crmferry.pushing.records.targets import Resolved, Targets
from crmferry.pushing.sameness import digest
from crmferry.pushing.sources.base import Source
from crmferry.pushing.worksheet import Line


class Planner:
    def __init__(
        self,
        context: Context,
        layout: Layout,
        source: Source,
        *,
        columns: Columns,
        rules: CellRules,
        fates: Fates,
    ) -> None:
        self._context = context
        self._layout = layout
        self._source = source
        self._options = options = context.options
        self._link_tables = [column.target.table for column in layout.links]
        self._rules = rules
        self.targets = Targets(
            context.catalog, context.journal, layout.links, skip_missing=options.missing_link == "skip"
        )
        self._finder = RecordFinder(context, layout, fates, needed=rules.needed if options.compare else [])
        self._comparer = Comparer(context, layout, rules, source.exported_at)
        self._corrections = Corrections(context, layout, columns, source, self.batches)

    def batches(self) -> Iterator[list[Draft]]:
        """Rows are identified here, in order. Their batches may then be planned side by side."""
        identifier = Identifier(self._context, self._layout, self._rules, self.targets)
        for batch in tasks.batched(map(Draft, self._source.rows()), records.PAGE):
            each_open(batch, identifier.identify)
            yield batch

    async def plan(self, drafts: list[Draft]) -> list[Line]:
        await asyncio.sleep(0)  # even a batch that needs no call must let an interrupt through
        undecided = [draft for draft in drafts if not draft.line]
        async with tasks.group() as group:
            wanted = [target for draft in undecided for target in draft.wanted]
            targets = group.create_task(self.targets.resolve(wanted))
            await self._finder.find([draft for draft in undecided if not draft.blind])
        await self._corrections.reject(drafts)
        each_open(drafts, self._comparer.compare)

        undecided = [draft for draft in drafts if not draft.line]
        async with tasks.group() as group:
            existing = group.create_task(self._existing_links(undecided))
            await self._comparer.drop_untouched([draft for draft in undecided if draft.stale])
        each_open(drafts, lambda draft: self._conclude(draft, targets.result(), existing.result()))
        return [draft.line for draft in drafts if draft.line]

    async def _existing_links(self, drafts: Sequence[Draft]) -> Existing:
        ends: list[tuple[int, str]] = []
        for draft in drafts:
            if draft.record and draft.wanted:
                ends += [(draft.record.id, self._link_tables[number]) for number, _ in draft.wanted]
        return await read_existing(self._context.catalog, self._context.lookup.type, ends)

    def _conclude(self, draft: Draft, targets: Resolved, existing: Existing) -> None:
        record = draft.record
        if record and self._options.mode == "archive":
            write = Write(f"id {record.id}", "archive", record.id, identities=[draft.archived_identity])
            draft.line = Line(draft.row.number, "archived", record.id, write=write)
            return
        links, note = self.targets.links(draft.wanted, targets, new=record is None and not draft.blind)
        if record or (draft.blind and draft.by_id):
            write = self._update(draft, links, existing)
        else:
            write = self._create(draft, links)
        # The true status is known only once all of a record's rows are combined.
        draft.line = Line(draft.row.number, "unchanged", write.id, note, write)

    def _values(self, draft: Draft, current: Current | None) -> dict[str, str]:
        return draft.values if draft.values is not None else self._rules.texts(draft.differing, current)

    def _update(self, draft: Draft, links: list[Link], existing: Existing) -> Write:
        record = draft.record
        id_ = record.id if record else int(draft.key)
        current = record.properties if record and self._options.compare else None
        values = self._values(draft, current)
        links = still_needed(id_, links, existing)
        write = Write(f"id {id_}", "update", id_, values=values, links=links, exported=draft.exported)
        if current is not None:
            # Cells that agree with HubSpot are listed too, since they overrule an earlier row's.
            names = [*(each.name for each, _ in draft.given), *values]
            write.old = {name: current.get(name) or "" for name in names}
        return write

    def _create(self, draft: Draft, links: list[Link]) -> Write:
        key, values = draft.key_field, self._values(draft, None)
        action: Action = "upsert" if draft.blind else "create"
        write = Write(draft.identity, action, values=values, links=links, identities=[draft.identity])
        if key and self._context.lookup.is_unique(key.column):
            write.key = key.name, draft.key
        elif draft.key:
            # So that it is known too when its results file is pushed, which has lost the key's flag.
            write.identities.append(digest(content_digest(values, self.targets.named(draft.wanted)), 1))
        return write
