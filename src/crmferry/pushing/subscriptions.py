"""A push of email subscriptions. It reads first, and never resubscribes someone who has opted out."""

import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from datetime import timedelta
from itertools import islice

from crmferry import runtime, tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.headers import Finder
from crmferry.catalog.labels import Choice, Choices
from crmferry.catalog.schema import Column, Type
from crmferry.errors import UsageError
from crmferry.hubspot.subscriptions import BATCH, LEGAL_BASES, Change, Standing, Subscriptions
from crmferry.options.common import flag_of
from crmferry.options.push import PushOptions
from crmferry.pushing.fields import Field, RowError, wire
from crmferry.pushing.journal import Journal
from crmferry.pushing.kind import PLANNING, WRITING
from crmferry.pushing.mapping import Headers, map_columns
from crmferry.pushing.plan import Write
from crmferry.pushing.sources.base import Source, SourceRow
from crmferry.pushing.worksheet import Line, Worksheet
from crmferry.summaries.push import PushSummary, Status

NAME = "subscriptions"
_REQUIRED = (Column("email"), Column("subscription_id"), Column("is_subscribed", Type.BOOLEAN))
_COLUMNS = (*_REQUIRED, Column("legal_basis"), Column("legal_basis_explanation"))
_FOR_RECORDS = (
    "key",
    "source_key",
    "link",
    "clear_blanks",
    "overwrite",
    "allow_backward",
    "again",
    "new_journal",
)
_FRESH = timedelta(seconds=30)


def _change(write: Write) -> Change:
    email, subscription_id, subscribed, *legal = (write.values.get(column.name, "") for column in _COLUMNS)
    return Change(email, subscription_id, subscribed == "true", *legal)


def _judge(change: Change, standing: Standing) -> tuple[Status, str]:
    now = standing.subscribed.get(change.subscription_id)
    if standing.problem:
        return "rejected", standing.problem
    if change.subscribed and (standing.opted_out_of_all or now is False):
        scope = "all email" if standing.opted_out_of_all else "this subscription"
        return "rejected", f"This person has opted out of {scope}, and only they can reverse that."
    if now == change.subscribed:
        return "unchanged", ""
    return "updated", "subscribe" if change.subscribed else "unsubscribe"


def _prevailing(drafts: list[tuple[int, Write]], sheet: Worksheet) -> Write:
    """Of the rows for one person and subscription, an opt-out wins. Consent is not a matter of which comes last."""
    opt_outs = [(row, write) for row, write in drafts if not _change(write).subscribed]
    row, write = (opt_outs or drafts)[-1]
    for other, wish in drafts:
        if other == row:
            continue
        if _change(wish).subscribed == _change(write).subscribed:
            sheet.amend([other], note=f"Same as row {row}.")
        else:
            sheet.amend([other], status="rejected", note=f"Row {row} opts this person out.")
    write.rows = [row]
    return write


def _refuse_record_options(options: PushOptions) -> None:
    wrong = [flag_of(name) for name in _FOR_RECORDS if getattr(options, name)]
    if options.mode != "upsert":
        wrong.append("--mode")
    if not options.compare:
        wrong.append("--no-compare")
    if wrong:
        raise UsageError(f"A push of subscriptions takes no {' or '.join(wrong)}.")


class SubscriptionPush:
    own_export = False

    def __init__(self, catalog: Catalog, journal: Journal, options: PushOptions) -> None:
        _refuse_record_options(options)
        self._catalog = catalog
        self._journal = journal
        self._options = options
        self._api = Subscriptions(catalog.client)
        self._fields: list[Field] = []
        self._run = ""
        self._read_at = catalog.client.now()
        self.needs_consent: str | None = None

    async def finder(self) -> Finder:
        return Finder(NAME, _COLUMNS)

    async def map(self, source: Source, summary: PushSummary) -> Sequence[Field]:
        columns = map_columns(Headers(source.headers), await self.finder(), self._options)
        mapped, summary.skipped_columns = columns.mapped, columns.skipped
        summary.warnings += columns.warnings
        given = [each.column for each in mapped]
        lacking = [column.name for column in _REQUIRED if column not in given]
        if lacking:
            raise UsageError(
                f"The source lacks {' and '.join(lacking)}. Add a column, or use --map or --value."
            )
        kinds = await self._catalog.subscription_types()
        choices = {
            "subscription_id": Choices(
                # An export of contacts has a property for each type, and other tools take its name for the id.
                Choice(str(kind["id"]), kind.get("name") or "", aliases=(f"hs_email_optout_{kind['id']}",))
                for kind in kinds
            ),
            "legal_basis": Choices(Choice(basis, basis.replace("_", " ").lower()) for basis in LEGAL_BASES),
        }
        self._fields = [Field(each, choices.get(each.column.name)) for each in mapped]
        summary.key, summary.columns = "email", {each.mapped.header: each.name for each in self._fields}
        return self._fields

    def _line(self, row: SourceRow) -> Line:
        try:
            values = self._values(row)
        except RowError as error:
            return Line(row.number, "rejected", None, str(error))
        write = Write(f"{values['email']} {values['subscription_id']}", "subscription", values=values)
        return Line(row.number, "unchanged", write=write)

    def _values(self, row: SourceRow) -> dict[str, str]:
        if row.flaw:
            raise RowError(row.flaw)
        values = {}
        for field in self._fields:
            cell = field.cell(row.cells)
            if cell is None:
                if field.column in _REQUIRED:
                    raise field.error("it is blank.")
                continue
            value = field.value(cell)
            if field.choices and not field.choices.meant(wire(value)):
                valid = ", ".join(f"{choice.value} ({choice.label})" for choice in field.choices.all)
                raise field.error(f"{wire(value)!r} is unknown. The valid ones are {valid}.")
            values[field.name] = field.text(value)
        return values

    async def _still_due(self, writes: Sequence[Write], sheet: Worksheet) -> list[Write]:
        """Judge the writes by where each person stands now, and return those that would change something."""
        emails = dict.fromkeys(write.values["email"] for write in writes)
        standings = await self._api.read(list(emails))
        due = []
        for write in writes:
            status, message = _judge(_change(write), standings[write.values["email"]])
            sheet.judge([(write.rows[0], status, None, message)])
            if status == "updated":
                due.append(write)
        return due

    async def plan(self, source: Source, run: str, sheet: Worksheet, summary: PushSummary) -> None:
        self._run, self._read_at = run, self._catalog.client.now()
        for rows in tasks.batched(source.rows(), BATCH):
            sheet.add([self._line(row) for row in rows])

        async def plan_batch(writes: list[Write]) -> None:
            for write in await self._still_due(writes, sheet):
                sheet.plan(write)
                if not _change(write).subscribed:
                    self.needs_consent = "unsubscribe people, which cannot be reversed"
            runtime.current().progress.advance(PLANNING, len(writes))

        await self._in_batches((_prevailing(drafts, sheet) for drafts in sheet.drafts()), plan_batch)
        due = sheet.planned().get("subscription", 0)
        summary.write_calls = math.ceil(due / BATCH) if self._api.reads_in_batches else due

    async def _in_batches(
        self, writes: Iterable[Write], work: Callable[[list[Write]], Awaitable[None]]
    ) -> None:
        """The first goes alone, to learn whether the account has the batch scopes."""
        batches = tasks.batched(writes, BATCH)
        await tasks.for_each(islice(batches, 1), work, 1)
        await tasks.for_each(
            batches, work, self._catalog.client.connections if self._api.reads_in_batches else 2
        )

    async def apply(self, sheet: Worksheet, summary: PushSummary) -> None:
        client, progress = self._catalog.client, runtime.current().progress
        progress.expect(WRITING, sheet.planned().get("subscription", 0))

        async def write_batch(planned: list[Write]) -> None:
            writes = planned
            # Someone may have opted out since the plan was made.
            if client.now() - self._read_at > _FRESH and any(_change(write).subscribed for write in writes):
                writes = await self._still_due(writes, sheet)
            self._journal.intend(self._run, writes, client.now())
            problems = await self._api.write(list(map(_change, writes))) if writes else []
            refused = [(write, problem) for write, problem in zip(writes, problems, strict=True) if problem]
            self._journal.withdraw(self._run, (write for write, _ in refused))
            for write, problem in refused:
                sheet.reject(write, problem)
            progress.advance(WRITING, len(planned))

        try:
            await self._in_batches(sheet.take("subscription"), write_batch)
        finally:
            progress.finish(WRITING)
