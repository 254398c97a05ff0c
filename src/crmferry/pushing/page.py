"""A push's plan or outcome as one web page, for a colleague to approve. It has no script, and loads nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from typing import BinaryIO

from crmferry.pushing.cell import Cell, cell_text
from crmferry.secrecy import printable
from crmferry.summaries.push import PushSummary, Verdict

_ROWS_A_SECTION = 2000
_IDENTIFYING_COLUMNS = 4
_SECTIONS = ("rejected", "unconfirmed", "archived", "updated", "created", "unchanged")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1f2933; margin: 2rem auto; max-width: 76rem; padding: 0 1rem }
h1 { font-size: 1.5rem; margin-bottom: .25rem } h2 { font-size: 1.1rem; margin-top: 2rem }
.counts { display: flex; flex-wrap: wrap; gap: .75rem; margin: 1.25rem 0 }
.counts a { border: 1px solid #cbd2d9; border-radius: 6px; padding: .5rem 1rem; color: inherit; text-decoration: none }
.counts b { display: block; font-size: 1.5rem }
.rejected b, .unconfirmed b, .archived b, .warning { color: #b42318 }
table { border-collapse: collapse; width: 100% } thead th { position: sticky; top: 0; background: #f5f7fa }
th, td { text-align: left; vertical-align: top; padding: .3rem .6rem; border-bottom: 1px solid #e4e7eb }
td { overflow-wrap: break-word; max-width: 32rem } .narrow { width: auto } .note { color: #616e7c }
"""


def _text(value: object) -> str:
    return escape(printable(value))


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]], kind: str = "") -> str:
    head = "".join(f"<th>{_text(header)}</th>" for header in headers)
    body = "\n".join("<tr>" + "".join(f"<td>{_text(cell)}</td>" for cell in row) + "</tr>" for row in rows)
    return f'<table class="{kind}"><thead><tr>{head}</tr></thead><tbody>\n{body}\n</tbody></table>'


def write_page(
    stream: BinaryIO,
    summary: PushSummary,
    source: str,
    headers: Sequence[str],
    rows: Iterable[tuple[Sequence[Cell], Verdict]],
) -> None:
    shown = _shown_rows(rows)
    parts = [*_heading(summary, source), *_overview(summary)]
    for status in _SECTIONS:
        if shown[status]:
            parts += _section(summary, status, headers, shown[status])
    stream.write("\n".join(parts).encode(errors="replace"))


def _shown_rows(rows: Iterable[tuple[Sequence[Cell], Verdict]]) -> defaultdict[str, list[list[object]]]:
    shown: defaultdict[str, list[list[object]]] = defaultdict(list)
    for cells, verdict in rows:
        worth_showing = verdict.status != "unchanged" or verdict.message
        if worth_showing and len(shown[verdict.status]) < _ROWS_A_SECTION:
            identifying = (cell_text(cell)[:80] for cell in cells[:_IDENTIFYING_COLUMNS])
            shown[verdict.status].append(
                [verdict.row, verdict.name, verdict.id or "", *identifying, verdict.message]
            )
    return shown


def _name(summary: PushSummary, status: str) -> str:
    is_to_come = summary.dry_run and status in ("archived", "updated", "created")
    return f"to be {status}" if is_to_come else status


def _heading(summary: PushSummary, source: str) -> Iterator[str]:
    title = f"{'Plan' if summary.dry_run else 'Result'}: {source} to {summary.object}"
    state = "Nothing has been written yet." if summary.dry_run else f"This was run {summary.run}."
    yield '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    yield f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    yield f"<title>{_text(title)}</title><style>{_STYLE}</style><h1>{_text(title)}</h1>"
    yield f'<p class="note">HubSpot account {summary.account_id}. {_text(state)}</p><div class="counts">'
    for status in _SECTIONS:
        count = getattr(summary, status)
        if count:
            yield f'<a class="{status}" href="#{status}"><b>{count:,}</b>{_name(summary, status)}</a>'
    yield "</div>"


def _overview(summary: PushSummary) -> Iterator[str]:
    for warning in summary.warnings:
        yield f'<p class="warning">{_text(warning)}</p>'
    if summary.skipped_columns:
        yield f'<p class="note">Columns not written: {_text(", ".join(summary.skipped_columns))}</p>'
    if summary.changes:
        changes = ((summary.labels.get(name, name), f"{count:,}") for name, count in summary.changes.items())
        yield "<h2>Changes to existing records</h2>"
        yield _table(["Property", "Records"], changes, "narrow")


def _section(
    summary: PushSummary, status: str, headers: Sequence[str], rows: Sequence[Sequence[object]]
) -> Iterator[str]:
    yield f'<h2 id="{status}">{_name(summary, status).capitalize()}</h2>'
    yield _table(["Row", "Record", "Id", *headers[:_IDENTIFYING_COLUMNS], "Details"], rows)
    if len(rows) == _ROWS_A_SECTION < getattr(summary, status):
        yield f'<p class="note">The first {_ROWS_A_SECTION:,}. A .csv results file has them all.</p>'
