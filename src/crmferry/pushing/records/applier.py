"""Carries out a plan: a trial batch first, then the rest in parallel, then what is left in doubt."""

import asyncio
from collections.abc import Sequence

from crmferry import runtime, tasks
from crmferry.hubspot.writes import BATCH
from crmferry.pushing.kind import WRITING
from crmferry.pushing.plan import Action, Write
from crmferry.pushing.records.columns import Columns
from crmferry.pushing.records.confirming import Outcome
from crmferry.pushing.records.context import Context
from crmferry.pushing.records.linker import add_links
from crmferry.pushing.records.sender import Sender
from crmferry.pushing.records.settling import IN_FLIGHT, UNCONFIRMED, settle
from crmferry.pushing.worksheet import Worksheet

_WORTH_A_TRIAL = 3 * BATCH
_SETTLING_ROUNDS = 4


class Applier:
    def __init__(self, context: Context, sheet: Worksheet, columns: Columns) -> None:
        self._context = context
        self._sheet = sheet
        self._columns = columns
        self._progress = runtime.current().progress
        self._sender = Sender(
            catalog=context.catalog,
            lookup=context.lookup,
            columns=columns,
            report=self._report,
            run=context.run,
            allow_backward=context.options.allow_backward,
        )
        self._outcomes: dict[str, Outcome] = {}
        self._in_doubt: dict[str, Write] = {}
        self.warnings: list[str] = []

    def _report(self, outcome: Outcome) -> None:
        write, status, message = outcome
        self._outcomes[write.unit] = outcome
        if outcome.failed:
            self._sheet.judge((row, status, write.id, message) for row in write.rows)
        else:
            self._sheet.amend(write.rows[:1], status=status if status == "created" else None, id_=write.id)
            self._sheet.amend(write.rows[1:], id_=write.id)

    async def apply(self) -> None:
        planned = self._sheet.planned()
        self._progress.expect(WRITING, sum(planned.values()))
        try:
            # Each kind by itself. An update that frees a unique value then precedes the create that takes it.
            for action in sorted(planned, key=lambda each: each == "create"):
                await self._apply_all(action, planned[action])
            await self._settle()
        finally:
            self._progress.finish(WRITING)

    async def _apply_all(self, action: Action, count: int) -> None:
        reason = await self._trial(action) if count > _WORTH_A_TRIAL else None
        if reason is None:
            batches = tasks.batched(self._sheet.take(action), BATCH)
            await tasks.for_each(batches, self._apply, self._context.catalog.client.connections)
            return
        self.warnings.append(
            f"Stopped early, since HubSpot refused all of {BATCH} rows for one reason: {reason}"
        )
        for write in self._sheet.take(action):
            self._sheet.reject(write, f"Not sent, since HubSpot refused every row that was tried: {reason}")

    async def _trial(self, action: Action) -> str | None:
        """Apply one batch. Returns the reason, if HubSpot refused all of it for the same one."""
        # From all over the source, so that a run of bad rows at its top does not pass for the whole.
        trial = self._sheet.take_sample(action, BATCH)
        reasons = [each.message for each in await self._apply(trial) if each.status == "rejected"]
        return reasons[0] if len(reasons) == len(trial) and len(set(reasons)) == 1 else None

    async def _apply(self, batch: Sequence[Write]) -> list[Outcome]:
        sending = [write for write in batch if not _only_links(write)]
        if sending:
            await self._sender.send(sending)
        outcomes = []
        for write in sending:
            if write.unit in self._outcomes:
                outcomes.append(self._outcomes.pop(write.unit))
            else:
                self._in_doubt[write.unit] = write
        if batch[0].action != "create":  # a create takes its links with it
            written = [each.write for each in outcomes if each.status in ("created", "updated")]
            await self._link([*written, *filter(_only_links, batch)])
        self._progress.advance(WRITING, len(batch))
        return outcomes

    async def _link(self, writes: Sequence[Write]) -> None:
        context = self._context
        links = [(write.id, link) for write in writes for link in write.links if write.id]
        if not links:
            return
        failed = await add_links(context.catalog, context.lookup, context.run, links)
        for write in writes:
            if write.id in failed:
                note = " Its values were written." if write.values else ""
                self._sheet.reject(write, failed[write.id] + note)

    async def _settle(self) -> None:
        """Look for the creates whose answer was lost, and send again those that are shown not to exist."""
        context, journal = self._context, self._context.journal
        for _ in range(_SETTLING_ROUNDS):
            if not self._in_doubt:
                return
            await asyncio.sleep(IN_FLIGHT.total_seconds())
            entries = [
                entry
                for entry in journal.doubtful_creates(context.lookup.type.table)
                if entry.run == context.run and entry.write.unit in self._in_doubt
            ]
            fates = await settle(context.catalog, context.lookup, self._columns, entries)
            fates.record(journal)
            for entry in fates.made:
                del self._in_doubt[entry.write.unit]
                self._sheet.amend(entry.write.rows, id_=entry.write.id)
            absent = [self._in_doubt.pop(entry.write.unit) for entry in fates.absent]
            await tasks.for_each(tasks.chunks(absent, BATCH), self._apply, context.catalog.client.connections)
        self._sheet.judge(
            (row, "unconfirmed", None, UNCONFIRMED) for write in self._in_doubt.values() for row in write.rows
        )


def _only_links(write: Write) -> bool:
    return write.action == "update" and not write.values
