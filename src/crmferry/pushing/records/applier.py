"""Carries out a plan: a trial batch first, then the rest in parallel, then what is left in doubt."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence

from crmferry import runtime, tasks
from crmferry.catalog.schema import Column
from crmferry.hubspot.writes import BATCH
from crmferry.pushing.kind import WRITING
from crmferry.pushing.plan import Action, Write
from crmferry.pushing.records.context import Context
from crmferry.pushing.records.linker import add_links
from crmferry.pushing.records.sender import Sender
from crmferry.pushing.records.settling import IN_FLIGHT, UNCONFIRMED, settle
from crmferry.pushing.worksheet import Worksheet
from crmferry.summaries.push import Status

_WORTH_A_TRIAL = 3 * BATCH
_SETTLING_ROUNDS = 4


class Applier:
    def __init__(self, context: Context, sheet: Worksheet, columns: Mapping[str, Column]) -> None:
        self._context = context
        self._sheet = sheet
        self._columns = columns
        self._progress = runtime.current().progress
        self._sender = Sender(
            context.catalog,
            context.lookup,
            columns,
            self._report,
            context.run,
            context.options.allow_backward,
        )
        self._outcomes: dict[str, tuple[Write, Status, str]] = {}
        self._in_doubt: dict[str, Write] = {}
        self.warnings: list[str] = []

    def _report(self, write: Write, status: Status, message: str) -> None:
        self._outcomes[write.unit] = write, status, message
        if status in ("rejected", "unconfirmed"):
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
        if count > _WORTH_A_TRIAL:
            # From all over the source, so that a run of bad rows at its top does not pass for the whole.
            trial = self._sheet.take_sample(action, BATCH)
            outcomes = Counter((status, message) for _, status, message in await self._apply(trial))
            reason = next((message for status, message in outcomes if status == "rejected"), "")
            if (times := outcomes["rejected", reason]) == len(trial):
                self.warnings.append(
                    f"Stopped early, since HubSpot refused all of {times} rows for one reason: {reason}"
                )
                for write in self._sheet.take(action):
                    self._sheet.judge(
                        (
                            row,
                            "rejected",
                            write.id,
                            f"Not sent, since HubSpot refused every row that was tried: {reason}",
                        )
                        for row in write.rows
                    )
                return
        await tasks.for_each(
            tasks.batched(self._sheet.take(action), BATCH),
            self._apply,
            self._context.catalog.client.connections,
        )

    async def _apply(self, batch: Sequence[Write]) -> list[tuple[Write, Status, str]]:
        context = self._context
        sending = [write for write in batch if write.values or write.action != "update"]
        if sending:
            await self._sender.send(sending)
        outcomes = [self._outcomes.pop(write.unit) for write in sending if write.unit in self._outcomes]
        answered = {write.unit for write, _, _ in outcomes}
        self._in_doubt |= {write.unit: write for write in sending if write.unit not in answered}
        if batch[0].action != "create":
            written = [write for write, status, _ in outcomes if status in ("created", "updated")]
            written += [write for write in batch if not write.values and write.action == "update"]
            links = [(write.id, link) for write in written for link in write.links if write.id]
            failed = await add_links(context.catalog, context.lookup, context.run, links) if links else {}
            for write in (write for write in written if write.id in failed):
                note = " Its values were written." * bool(write.values)
                self._sheet.judge(
                    (row, "rejected", write.id, failed[write.id or 0] + note) for row in write.rows
                )
        self._progress.advance(WRITING, len(batch))
        return outcomes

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
            fates = await settle(context.catalog, journal, context.lookup, self._columns, entries)
            fates.record(journal)
            for entry in fates.made:
                del self._in_doubt[entry.write.unit]
                self._sheet.amend(entry.write.rows, id_=entry.write.id)
            absent = [self._in_doubt.pop(entry.write.unit) for entry in fates.absent]
            await tasks.for_each(tasks.chunks(absent, BATCH), self._apply, context.catalog.client.connections)
        self._sheet.judge(
            (row, "unconfirmed", None, UNCONFIRMED) for write in self._in_doubt.values() for row in write.rows
        )
