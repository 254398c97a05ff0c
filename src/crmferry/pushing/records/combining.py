"""Makes one write of all the rows that are about one record. Later rows win, cell by cell."""

from collections import Counter
from collections.abc import Mapping

from msgspec.structs import replace

from crmferry.pushing.fields import Field
from crmferry.pushing.plan import Action, Write
from crmferry.pushing.records.cell_rules import quoted
from crmferry.pushing.records.context import STATUS_OF, Context
from crmferry.pushing.records.targets import joined
from crmferry.pushing.worksheet import Worksheet
from crmferry.summaries.push import Status

_DESCRIBED = 1000  # the rows whose new values a terminal might show


def combine(context: Context, sheet: Worksheet, fields: Mapping[str, Field]) -> tuple[Counter[str], int]:
    """Fill the worksheet's writes. Returns how many records each property changes in, and how many gain links."""
    changes: Counter[str] = Counter()
    linked = 0
    for drafts in sheet.drafts():
        write, author = _combined(drafts)
        first, earlier = drafts[0][0], context.done.get(write.id or 0)
        for row, draft in drafts:
            own = {name: value for name, value in write.values.items() if author[name] == row}
            status: Status = "updated" if own or draft.links else "unchanged"
            if row == first:
                status = _first_status(status, write.action, earlier)
            described = write.action == "update" or context.options.dry_run or row <= _DESCRIBED
            note = _description(write, own, draft, fields) if described else ""
            if row != first:
                note += f" Same record as row {first}."
            sheet.amend([row], status=status, note=note)
            if status != "unchanged" or write.action != "update":
                write.rows.append(row)
        if write.action != "update" or write.values or write.links:
            sheet.plan(write)
        if write.action == "update":
            changes.update(
                name for name, value in write.values.items() if (write.old or {}).get(name) != value
            )
        if write.links and write.action != "create":
            linked += 1
    return changes, linked


def _first_status(own: Status, action: Action, earlier: Action | None) -> Status:
    """A record's first row speaks for all of it, and for what this run did to it before it was cut short."""
    status = own if action == "update" else STATUS_OF[action]
    if earlier and (status == "unchanged" or earlier == "create"):
        return STATUS_OF[earlier]
    return status


def _combined(drafts: list[tuple[int, Write]]) -> tuple[Write, dict[str, int]]:
    """The write, and which row each of its values comes from."""
    values: dict[str, str] = {}
    old: dict[str, str] = {}
    author: dict[str, int] = {}
    for row, draft in drafts:
        for name in (draft.old or {}).keys() - draft.values.keys():
            values.pop(name, None)
        for name, value in draft.values.items():
            if values.get(name) != value:
                values[name], author[name] = value, row
        old |= draft.old or {}
    first = drafts[0][1]
    links = joined(link for _, draft in drafts for link in draft.links)
    kept = None if first.old is None else {name: old[name] for name in values}
    return replace(first, values=values, old=kept, links=links, rows=[]), author


def _description(write: Write, values: Mapping[str, str], draft: Write, fields: Mapping[str, Field]) -> str:
    parts = []
    for name, value in values.items():
        choices = fields[name].choices if name in fields else None
        if write.old is None:
            parts.append(f"{name}: {quoted(value, choices)}")
        elif write.old[name] != value:
            parts.append(f"{name}: {quoted(write.old[name], choices)} → {quoted(value, choices)}")
    for link in draft.links:
        labels = "".join(f" ({kind.label})" for kind in link.types if kind.label)
        parts.append(f"link to {link.table} {link.id}{labels}")
    return "; ".join(parts)
