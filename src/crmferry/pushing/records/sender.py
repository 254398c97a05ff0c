"""Sends batches of writes, and confirms each row from HubSpot's answer. A bad row never takes its batch with it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import cast

from msgspec.structs import replace

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.schema import Column
from crmferry.errors import HubSpotError, LostAnswerError, UnavailableError
from crmferry.hubspot import writes as api
from crmferry.hubspot.account import identify
from crmferry.hubspot.limiter import Budget
from crmferry.hubspot.records import Record
from crmferry.hubspot.writes import LIFECYCLE, Answer, Input, Written
from crmferry.pushing.fields import alike, same
from crmferry.pushing.plan import Write
from crmferry.pushing.records.lookup import Lookup, key_form
from crmferry.pushing.records.matching import pair_up
from crmferry.pushing.records.settling import as_stored, created_at
from crmferry.pushing.records.targets import read_existing
from crmferry.summaries.push import Status

_TRIES = 3
_LOST_IN_A_ROW = 40
_PATIENCE = 10.0
_ROUNDING = timedelta(milliseconds=1)


@dataclass
class Sender:
    catalog: Catalog
    lookup: Lookup
    columns: Mapping[str, Column]
    report: Callable[[Write, Status, str], None]
    """Hears each write's outcome, but for the creates that are left in doubt in the journal."""
    run: str | None
    """None for writes that the journal need not know of."""
    allow_backward: bool = False
    _lost: int = field(default=0, init=False)

    async def send(
        self, batch: Sequence[Write], tries: int = _TRIES, first_sent: datetime | None = None
    ) -> None:
        """Send writes of one kind."""
        sent_at: list[datetime] = []
        # An interrupt waits for a call that is under way, since without its answer a create is left in doubt.
        refused, unsure = await tasks.seen_through(
            self._exchange(batch, sent_at, first_sent), lambda: bool(sent_at), _PATIENCE
        )
        if refused:
            await self._split(batch, refused)
        elif unsure and tries > 1:
            await self.send(unsure, tries - 1, first_sent or sent_at[0])
        else:
            for write in unsure:
                self.report(write, "unconfirmed", "HubSpot did not confirm it. Run the same command again.")

    async def _exchange(
        self, batch: Sequence[Write], sent_at: list[datetime], first_sent: datetime | None
    ) -> tuple[Answer | None, list[Write]]:
        """Returns the answer if the whole batch was refused, and the writes that are worth sending again."""
        client, journal, action = self.catalog.client, self.lookup.journal, batch[0].action
        # The intent is noted only when the call can go at once, so that a crash leaves few rows in doubt.
        async with client.limiter.ahead(Budget.GENERAL):
            sent_at.append(client.now())
            if self.run:
                journal.intend(self.run, batch, sent_at[0])
            try:
                answer = await self._call(batch)
                self._lost = 0
            except LostAnswerError as error:
                self._lost += 1
                if self._lost >= _LOST_IN_A_ROW:
                    raise UnavailableError(
                        f"{error}, time after time. Run the same command again later."
                    ) from error
                await identify(client)  # waits out an outage, or ends the run
                answer = Answer()
            except HubSpotError:
                # The others are retried by the client, so an earlier try may have been carried out.
                self._withdraw(batch if action == "create" else ())
                raise
        if answer.refusal:
            self._withdraw(batch)
            return answer, []
        self._withdraw([batch[at] for at in answer.rejected])
        for at, reason in answer.rejected.items():
            self.report(batch[at], "rejected", reason)
        rest = {at: write for at, write in enumerate(batch) if at not in answer.rejected}
        if action == "create":
            await self._confirm_creates(rest, answer.results)
            return None, []
        if action == "archive":
            return None, await self._confirm_archives(list(rest.values()))
        return None, await self._confirm_updates(rest, answer.results, first_sent)

    async def _call(self, batch: Sequence[Write]) -> Answer:
        action, key = cast(api.Action, batch[0].action), batch[0].key
        inputs = [
            Input(
                write.values,
                write.key[1] if write.key and action == "upsert" else str(write.id),
                [(link.id, link.types) for link in write.links],
            )
            for write in batch
        ]
        return await api.write(self.catalog.client, self.lookup.type, action, inputs, key and key[0])

    def _withdraw(self, writes: Sequence[Write]) -> None:
        if self.run and writes:
            self.lookup.journal.withdraw(self.run, writes)

    def _confirm(self, outcomes: Sequence[tuple[Write, Status, str]]) -> None:
        if self.run and outcomes:
            self.lookup.journal.confirm(
                self.run, [write for write, _, _ in outcomes], self.catalog.client.now()
            )
        for outcome in outcomes:
            self.report(*outcome)

    async def _split(self, batch: Sequence[Write], answer: Answer) -> None:
        """Send the suspects apart from the rest, or else each half, until the bad rows stand alone."""
        assert answer.refusal is not None
        if len(batch) == 1:
            self.report(batch[0], "rejected", answer.refusal)
            return
        apart = answer.suspects if 0 < len(answer.suspects) < len(batch) else range(len(batch) // 2)
        parts = (
            [write for at, write in enumerate(batch) if at in apart],
            [write for at, write in enumerate(batch) if at not in apart],
        )
        await tasks.gather(map(self.send, parts))

    def _column(self, name: str) -> Column:
        return self.columns.get(name) or Column(name)

    def _by_trace_or_key(self, writes: Mapping[int, Write], results: Sequence[Written]) -> dict[str, Record]:
        by_id = {write.id: write for write in writes.values() if write.id}
        keyed = [(write.key, write) for write in writes.values() if write.key]
        by_key = {key_form(value, self._column(name)): write for (name, value), write in keyed}
        name = keyed[0][0][0] if keyed else ""
        paired: dict[str, Record] = {}
        for result in results:
            traced = None if result.position is None else writes.get(result.position)
            if (
                write := traced
                or by_id.get(result.id)
                or by_key.get(key_form(result.properties.get(name), self._column(name)))
            ):
                paired[write.unit] = result
        return paired

    async def _confirm_creates(self, writes: Mapping[int, Write], results: Sequence[Written]) -> None:
        paired = self._by_trace_or_key(writes, results)
        taken = {record.id for record in paired.values()}
        rest, records = (
            [each for each in writes.values() if each.unit not in paired],
            [each for each in results if each.id not in taken],
        )
        if rest and records:
            links = None
            if len({tuple(write.links) for write in rest}) > 1:
                tables = {link.table for write in rest for link in write.links}
                links = await read_existing(
                    self.catalog, self.lookup.type, ((each.id, table) for each in records for table in tables)
                )
            paired |= pair_up(rest, records, self.columns, links)
            if len(writes) - len(paired) == 1 == len(results) - len(paired):  # HubSpot has rewritten a value
                taken = {record.id for record in paired.values()}
                paired[next(each.unit for each in rest if each.unit not in paired)] = next(
                    each for each in records if each.id not in taken
                )
        self._confirm(
            [
                (as_stored(write, paired[write.unit]), "created", "")
                for write in writes.values()
                if write.unit in paired
            ]
        )

    async def _confirm_archives(self, writes: Sequence[Write]) -> list[Write]:
        alive = await self.lookup.by_id(write.id for write in writes if write.id)
        self._confirm([(write, "archived", "") for write in writes if write.id not in alive])
        return [write for write in writes if write.id in alive]

    async def _confirm_updates(
        self, writes: Mapping[int, Write], results: Sequence[Written], first_sent: datetime | None
    ) -> list[Write]:
        answered = self._by_trace_or_key(writes, results)
        open_ = [
            each
            for each in writes.values()
            if each.unit not in answered or each.values.keys() - answered[each.unit].properties.keys()
        ]
        records = answered | await self._read_back(open_)
        # An upsert's answer may name neither the input nor its key, so only the id that was read back tells.
        by_id = {result.id: result for result in results}
        answered |= {unit: by_id[record.id] for unit, record in records.items() if record.id in by_id}
        outcomes: list[tuple[Write, Status, str]] = []
        unsure = []
        for write in writes.values():
            record = records.get(write.unit)
            off = [
                name for name, sent in write.values.items() if record and not self._took(record, name, sent)
            ]
            if record is None or (write.unit not in answered and (off or write.action == "upsert")):
                unsure.append(write)
                continue
            if LIFECYCLE in off and self.allow_backward:
                record = await self._move_back(replace(write, id=record.id), record)
            # Any other value than ours or the old one is HubSpot's way of spelling ours.
            ignored = [
                name
                for name in off
                if not self._took(record, name, write.values[name])
                and (
                    name == LIFECYCLE
                    or (write.old and same(record.properties.get(name), write.old[name], self._column(name)))
                )
            ]
            new = write.action == "upsert" and (
                getattr(answered[write.unit], "new", False)
                or bool(first_sent and created_at(record) >= first_sent - _ROUNDING)
            )
            stored = replace(as_stored(write, record), action="create" if new else "update")
            if ignored:
                hint = (
                    " To move a lifecycle stage back, use --allow-backward." if LIFECYCLE in ignored else ""
                )
                outcomes.append(
                    (
                        stored,
                        "rejected",
                        f"HubSpot ignored the new {' and '.join(ignored)}; any other cells were written.{hint}",
                    )
                )
            else:
                outcomes.append((stored, "created" if new else "updated", ""))
        self._confirm(outcomes)
        return unsure

    def _took(self, record: Record, name: str, sent: str) -> bool:
        stored = record.properties.get(name)
        return stored == sent or alike(stored, self._column(name)) == alike(sent, self._column(name))

    async def _read_back(self, writes: Sequence[Write]) -> dict[str, Record]:
        names = sorted({name for write in writes for name in write.values})
        by_id = await self.lookup.by_id((write.id for write in writes if write.id), names)
        found = {write.unit: by_id[write.id] for write in writes if write.id in by_id}
        if keyed := {write.key[1]: write for write in writes if write.key and not write.id}:
            name = next(write.key[0] for write in keyed.values() if write.key)
            holders = await self.lookup.find(self._column(name), keyed, names)
            found |= {keyed[key].unit: records[0] for key, records in holders.items()}
        return found

    async def _move_back(self, write: Write, record: Record) -> Record:
        """A lifecycle stage goes backward only by way of being cleared."""
        for stage in ("", write.values[LIFECYCLE]):
            await self._call([replace(write, action="update", values={LIFECYCLE: stage})])
        return (await self._read_back([write])).get(write.unit, record)
