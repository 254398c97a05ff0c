"""`undo`: applies the inverse of a push's writes, as far as the records are still as it left them."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from crmferry import runtime, tasks
from crmferry.catalog.account import Catalog
from crmferry.errors import UsageError
from crmferry.hubspot import associations
from crmferry.hubspot.writes import BATCH
from crmferry.options.push import UndoOptions
from crmferry.pushing import subscriptions
from crmferry.pushing.applying import PLANNING, WRITING, ask
from crmferry.pushing.journal import Entry, Journal, Run
from crmferry.pushing.journal_file import exclusively, open_journal
from crmferry.pushing.plan import Action, Write
from crmferry.pushing.records.columns import Columns, finder_for
from crmferry.pushing.records.operations import UNCONFIRMED
from crmferry.pushing.records.recovery import recover
from crmferry.pushing.records.reversal import RemoveLink, Restore, Retract
from crmferry.pushing.records.table import ObjectTable, describe_link
from crmferry.pushing.runs import LAST, named
from crmferry.pushing.sending import Outcome, Sender
from crmferry.session import Session, metered
from crmferry.summaries.push import LeftAlone, PastRun, TakenBack, UndoSummary

_SHOWN = 10
_Inverse = Retract | Restore | RemoveLink


async def undo(session: Session, options: UndoOptions) -> UndoSummary:
    async with session.catalog(options) as catalog, contextlib.AsyncExitStack() as stack:
        account = await catalog.account()
        journal = stack.enter_context(open_journal(account.id, catalog.client.now(), create=False))
        past = _chosen(journal, options.run, account.id)
        if not options.dry_run:
            await stack.enter_async_context(exclusively(account.id, past.object))
        if options.dry_run or not options.yes:
            preview = await _Undo(catalog, journal, past, None).carry_out()
            if options.dry_run:
                return metered(preview, catalog.client)
            if preview.restored or preview.archived or preview.unlinked:
                await ask(options, preview, f"undo run {past.run}")
        now = catalog.client.now()
        run = Run(journal=journal, id=journal.new_run(now), table=past.object, started=now, undoes=past.run)
        run.begin()
        summary = await _Undo(catalog, journal, past, run).carry_out()
        if not summary.left_alone:
            journal.finish_undo(run, wholly=not summary.irreversible)
        return metered(summary, catalog.client)


def _chosen(journal: Journal, name: str, account_id: int) -> PastRun:
    runs = journal.runs()
    if name == LAST:
        runs = [run for run in runs if journal.is_left_to_undo(run.run)]
        if not runs:
            raise UsageError(
                f"This machine has no push to account {account_id} left to undo. See `crmferry runs`."
            )
    run = named(name, runs)
    if run.undone:
        raise UsageError(f"Run {run.run} is already undone.")
    return run


class _Undo:
    """Each batch is read and then written at once, so the plan is made anew after a preview."""

    def __init__(self, catalog: Catalog, journal: Journal, past: PastRun, run: Run | None) -> None:
        """Without a `run`, nothing is written."""
        self._catalog = catalog
        self._journal = journal
        self._past = past
        self._sender = run and Sender(catalog.client, run)
        self._summary = UndoSummary(run=past.run, object=past.object, dry_run=run is None)
        self._task = WRITING if run else PLANNING
        self._archived: set[int | None] = set()

    async def carry_out(self) -> UndoSummary:
        if self._past.object != subscriptions.NAME:
            try:
                await self._reverse_all(await self._table())
            finally:
                runtime.current().progress.finish(self._task)
        self._summary.irreversible += self._irreversible()
        return self._summary

    async def _table(self) -> ObjectTable:
        catalog = self._catalog
        object_type = await catalog.type_of(self._past.object)
        columns = Columns((await finder_for(catalog, object_type, sensitive=True)).columns)
        return ObjectTable(catalog, object_type, self._journal, columns, (await catalog.account()).zone)

    def _entries(self, action: Action) -> Iterator[Entry]:
        return self._journal.entries(self._past.run, action)

    async def _reverse_all(self, table: ObjectTable) -> None:
        run, connections = self._past.run, self._catalog.client.connections
        recovery = await recover(table, dry_run=not self._sender)
        for entry, message in recovery.unknown:
            if entry.run == run:
                advice = message if message == UNCONFIRMED else message.replace("same command", "push")
                reason = f"Whether the push created it is not known. {advice}"
                self._summary.left_alone.append(LeftAlone(id=None, name=entry.write.name, reason=reason))
        # A dry run has not told the journal of the records that were found.
        found = [each for each in recovery.made if each.run == run and each.write.action == "create"]
        creates = chain(
            (each for each in self._entries("create") if each.done), () if self._sender else found
        )

        # Archives come first, since a new record may hold a unique value that an old one is to get back.
        if first := next(creates, None):
            retract = await Retract.of(table, run)
            await self._reverse(retract, chain([first], creates), associations.BATCH, min(2, connections))
        await self._reverse(Restore(table, run), self._entries("update"), BATCH, connections)
        for other in {each.write.links[0].table for each in self._entries("link")}:
            links = (each for each in self._entries("link") if each.write.links[0].table == other)
            kept = (each for each in links if each.write.id not in self._archived)
            await self._reverse(RemoveLink(table), kept, BATCH, connections)

    async def _reverse(self, inverse: _Inverse, entries: Iterable[Entry], size: int, at_once: int) -> None:
        async def reverse(batch: Sequence[Entry]) -> None:
            if writes := self._inverted(inverse, batch):
                if self._sender:
                    outcomes = await self._sender.apply(inverse, writes)
                else:
                    outcomes, due = await inverse.check(writes, tried=False)
                    outcomes += [Outcome(write, "updated") for write in due]
                self._sum_up(inverse.table, outcomes)
            runtime.current().progress.advance(self._task, len(batch))

        await tasks.for_each(tasks.batched(entries, size), reverse, at_once)

    def _inverted(self, inverse: _Inverse, entries: Sequence[Entry]) -> list[Write]:
        """What is left to take back, after the earlier undos of this run."""
        undone = defaultdict(list)
        if self._past.partly_undone:
            for id_, done in self._journal.done_to(
                self._past.object, {each.write.id or 0 for each in entries}
            ).items():
                undone[id_] = [each.write for each in done if each.undoes == self._past.run]
        return list(filter(None, (inverse.invert(each, undone[each.write.id or 0]) for each in entries)))

    def _sum_up(self, table: ObjectTable, outcomes: Sequence[Outcome]) -> None:
        summary, restored = self._summary, set()
        for outcome in outcomes:
            write = outcome.write
            if outcome.failed:
                summary.left_alone.append(LeftAlone(id=write.id, name=write.name, reason=outcome.message))
            if outcome.failed or not outcome.made:
                continue
            if write.action == "archive":
                summary.archived += 1
                self._archived.add(write.id)
            elif write.action == "unlink":
                summary.unlinked += 1
            else:
                restored.add(write.id)
            if len(summary.examples) < _SHOWN:
                summary.examples.append(
                    TakenBack(id=write.id or 0, name=write.name, message=_details(table, write))
                )
        summary.restored += len(restored)

    def _irreversible(self) -> Iterator[str]:
        def count(*actions: Action) -> int:
            return sum(entry.write.old is None for action in actions for entry in self._entries(action))

        if archives := count("archive"):
            yield f"What it archived ({archives:,}) can be restored only from HubSpot's recycle bin, within 90 days."
        if blind := count("update", "upsert"):
            yield f"Updates made with --no-compare cannot be undone, and there were about {blind:,}."
        if changes := count("subscription"):
            yield f"Subscription changes ({changes:,}) cannot be undone, since each is a person's own choice."


def _details(table: ObjectTable, write: Write) -> str:
    if write.action == "archive":
        return "archive"
    if write.action == "unlink":
        return f"remove the link to {describe_link(write.links[0])}"
    changed = ((name, old) for name, old in (write.old or {}).items() if old != write.values[name])
    return "; ".join(table.change(name, old, write.values[name]) for name, old in changed)
