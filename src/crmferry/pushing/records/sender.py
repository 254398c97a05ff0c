"""Sends batches of writes, noting each in the journal. A bad row never takes its batch with it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import cast

from msgspec.structs import replace

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.errors import HubSpotError, LostAnswerError, UnavailableError
from crmferry.hubspot import writes as api
from crmferry.hubspot.account import identify
from crmferry.hubspot.limiter import Budget
from crmferry.hubspot.writes import LIFECYCLE, Answer, Input
from crmferry.pushing.plan import Write
from crmferry.pushing.records.columns import Columns
from crmferry.pushing.records.confirming import Confirmer, Outcome
from crmferry.pushing.records.lookup import Lookup

_TRIES = 3
_LOST_IN_A_ROW = 40
_PATIENCE = 10.0


@dataclass(kw_only=True)
class Sender:
    catalog: Catalog
    lookup: Lookup
    columns: Columns
    report: Callable[[Outcome], None]
    """Hears each write's outcome, but for the creates that are left in doubt in the journal."""
    run: str | None
    """None for writes that the journal need not know of."""
    allow_backward: bool = False
    _lost: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        move_back = self._move_back if self.allow_backward else None
        self._confirmer = Confirmer(self.catalog, self.lookup, self.columns, move_back)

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
                self.report(
                    Outcome(write, "unconfirmed", "HubSpot did not confirm it. Run the same command again.")
                )

    async def _exchange(
        self, batch: Sequence[Write], sent_at: list[datetime], first_sent: datetime | None
    ) -> tuple[Answer | None, list[Write]]:
        """Returns the answer if the whole batch was refused, and the writes that are worth sending again."""
        client = self.catalog.client
        # The intent is noted only when the call can go at once, so that a crash leaves few rows in doubt.
        async with client.limiter.ahead(Budget.GENERAL):
            sent_at.append(client.now())
            if self.run:
                self.lookup.journal.intend(self.run, batch, sent_at[0])
            answer = await self._answer(batch)
        if answer.refusal:
            self._withdraw(batch)
            return answer, []
        if batch[0].action == "create" and len(answer.results) + len(answer.rejected) > len(batch):
            await self._confirm_despite_errors(batch, answer)
            return None, []
        self._reject(batch, answer.rejected)
        rest = {at: write for at, write in enumerate(batch) if at not in answer.rejected}
        outcomes, unsure = await self._confirmer.confirm(batch[0].action, rest, answer.results, first_sent)
        self._record(outcomes)
        return None, unsure

    async def _confirm_despite_errors(self, batch: Sequence[Write], answer: Answer) -> None:
        """HubSpot may refuse a new record's link and yet create the record."""
        made, _ = await self._confirmer.confirm("create", dict(enumerate(batch)), answer.results, None)
        errors = {batch[at].unit: reason for at, reason in answer.rejected.items()}
        for at, (write, _, _) in enumerate(made):
            if reason := errors.pop(write.unit, None):
                made[at] = Outcome(write, "rejected", f"{reason}. The record was created all the same.")
        self._record(made)
        if len(made) == len(answer.results):  # otherwise the rest stay in doubt
            self._reject(batch, {at: why for at, why in answer.rejected.items() if batch[at].unit in errors})

    def _reject(self, batch: Sequence[Write], reasons: Mapping[int, str]) -> None:
        self._withdraw([batch[at] for at in reasons])
        for at, reason in reasons.items():
            self.report(Outcome(batch[at], "rejected", reason))

    async def _answer(self, batch: Sequence[Write]) -> Answer:
        """An answer that was lost is an empty one."""
        try:
            answer = await self._call(batch)
        except LostAnswerError as error:
            self._lost += 1
            if self._lost >= _LOST_IN_A_ROW:
                raise UnavailableError(
                    f"{error}, time after time. Run the same command again later."
                ) from error
            await identify(self.catalog.client)  # waits out an outage, or ends the run
            return Answer()
        except HubSpotError:
            # The others are retried by the client, so an earlier try may have been carried out.
            if batch[0].action == "create":
                self._withdraw(batch)
            raise
        self._lost = 0
        return answer

    async def _call(self, batch: Sequence[Write]) -> Answer:
        action, key = cast(api.Action, batch[0].action), batch[0].key
        inputs = [_input(write) for write in batch]
        return await api.write(self.catalog.client, self.lookup.type, action, inputs, key and key[0])

    async def _move_back(self, write: Write) -> None:
        """A lifecycle stage goes backward only by way of being cleared."""
        for stage in ("", write.values[LIFECYCLE]):
            await self._call([replace(write, action="update", values={LIFECYCLE: stage})])

    def _withdraw(self, writes: Sequence[Write]) -> None:
        if self.run and writes:
            self.lookup.journal.withdraw(self.run, writes)

    def _record(self, outcomes: Sequence[Outcome]) -> None:
        if self.run and outcomes:
            self.lookup.journal.confirm(
                self.run, [each.write for each in outcomes], self.catalog.client.now()
            )
        for outcome in outcomes:
            self.report(outcome)

    async def _split(self, batch: Sequence[Write], answer: Answer) -> None:
        """Send the suspects apart from the rest, or else each half, until the bad rows stand alone."""
        assert answer.refusal is not None
        if len(batch) == 1:
            self.report(Outcome(batch[0], "rejected", answer.refusal))
            return
        apart = answer.suspects if 0 < len(answer.suspects) < len(batch) else range(len(batch) // 2)
        parts = (
            [write for at, write in enumerate(batch) if at in apart],
            [write for at, write in enumerate(batch) if at not in apart],
        )
        await tasks.gather(map(self.send, parts))


def _input(write: Write) -> Input:
    known_by = write.key[1] if write.key and write.action == "upsert" else str(write.id)
    return Input(write.values, known_by, [(link.id, link.types) for link in write.links])
