"""Makes one write of all the rows that are about one record. Later rows win, cell by cell."""

from collections import Counter
from collections.abc import Mapping
from heapq import heappush, heappushpop

from msgspec.structs import replace

from crmferry.pushing.plan import Action, Drafts, Plan, Write
from crmferry.pushing.records.draft import Context
from crmferry.pushing.records.links import joined
from crmferry.pushing.records.table import describe_link
from crmferry.summaries.push import Status

_DESCRIBED = 1000  # the rows whose new values a terminal, or `runs`, might show
_STATUS_OF: dict[Action, Status] = {"create": "created", "upsert": "updated", "archive": "archived"}


class Combiner:
    def __init__(self, context: Context, plan: Plan) -> None:
        self._context = context
        self._plan = plan
        self._earliest: list[int] = []  # a heap of rows' numbers, negated
        self.changes: Counter[str] = Counter()
        """For each property, how many existing records get a new value."""
        self.linked = 0
        """How many existing records gain links."""

    def combine(self, drafts: Drafts) -> Write | None:
        """Give the rows their verdicts. Returns the write, unless there is nothing to do."""
        first, lone = drafts[0]
        if len(drafts) == 1 and lone.action == "create":  # as most rows of a large list are
            note = self._description(lone, lone.values, lone) if self._may_be_shown(first) else ""
            self._plan.amend(first, "created", note)
            self._plan.totals["create"] += 1
            return replace(lone, links=joined(lone.links), rows=[first])
        write, author = _combined(drafts)
        for row, draft in drafts:
            own = {
                name: value
                for name, value in write.values.items()
                if author[name] == row or name in draft.additions
            }
            status = _STATUS_OF.get(write.action) if row == first else None
            status = status or ("updated" if own or draft.links else None)
            described = write.action == "update" or self._may_be_shown(row)
            notes = [self._description(write, own, draft) if described else ""]
            if overruled := [name for name, value in draft.values.items() if write.values.get(name) != value]:
                labels = " and ".join(map(self._context.label, overruled))
                notes.append(
                    f"Not written: {labels}, since row {author[overruled[0]]} gives this record another value."
                )
            elif row != first:
                notes.append(f"Same record as row {first}.")
            if status or any(notes):
                self._plan.amend(row, status, " ".join(filter(None, notes)))
            if status or overruled or write.action != "update":
                write.rows.append(row)
        if write.action == "update":
            if not (write.values or write.links):
                return None
            self.changes.update(
                name for name, value in write.values.items() if (write.old or {}).get(name) != value
            )
        self.linked += bool(write.links) and write.action != "create"
        self._plan.totals[write.action] += 1
        return write

    def _may_be_shown(self, row: int) -> bool:
        """Describing a new record costs as much as reading its row. Rows come in no set order."""
        options = self._context.options
        if options.dry_run and options.results:
            return True
        if len(self._earliest) < _DESCRIBED:
            heappush(self._earliest, -row)
            return True
        return heappushpop(self._earliest, -row) != -row

    def _description(self, write: Write, values: Mapping[str, str], draft: Write) -> str:
        context, parts = self._context, []
        for name, value in values.items():
            if write.old is None:
                parts.append(f"{context.label(name)}: {context.shown(name, value)}")
            elif write.old[name] != value:
                parts.append(context.change(name, write.old[name], value))
        return "; ".join([*parts, *(f"link to {describe_link(link)}" for link in draft.links)])


def _combined(drafts: Drafts) -> tuple[Write, dict[str, int]]:
    """The write, and the row that has the last word on each cell."""
    values: dict[str, str] = {}
    old: dict[str, str] = {}
    author: dict[str, int] = {}
    for row, draft in drafts:
        for name in ((draft.old or {}).keys() - draft.values.keys()) & values.keys():
            del values[name]
            author[name] = row
        for name, value in draft.values.items():
            if name in draft.additions and name in values:
                value = ";".join(dict.fromkeys([*values[name].split(";"), *filter(None, value.split(";"))]))
                for _, earlier in drafts:
                    if earlier is draft or earlier.values.get(name) == values[name]:
                        earlier.values[name] = value
            if values.get(name) != value:
                values[name], author[name] = value, row
        old |= draft.old or {}
    first = drafts[0][1]
    links = joined(link for _, draft in drafts for link in draft.links)
    kept = None if first.old is None else {name: old[name] for name in values}
    return replace(first, values=values, old=kept, links=links, rows=[]), author
