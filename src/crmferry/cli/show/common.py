"""Tables, counts and durations, as every summary shows them."""

import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal

from rich import box
from rich.table import Table

from crmferry.cli.screen import console
from crmferry.secrecy import printable
from crmferry.summaries.common import Summary


def say(text: str = "", style: str | None = None, *, stderr: bool = False) -> None:
    console(stderr=stderr).print(printable(text), style=style, soft_wrap=not sys.stdout.isatty())


def _is_number(value: object) -> bool:
    return isinstance(value, int | Decimal) and not isinstance(value, bool)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Numbers are aligned to the right. A column with nothing in it is left out."""
    rows = list(rows)
    shown = [at for at in range(len(headers)) if any(row[at] not in (None, "") for row in rows)]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, padding=(0, 1))
    for at in shown:
        numbers = any(_is_number(row[at]) for row in rows)
        table.add_column(
            printable(headers[at]),
            justify="right" if numbers else "left",
            overflow="fold",
            no_wrap=at == shown[0],
        )
    for row in rows:
        table.add_row(*(f"{row[at]:,}" if _is_number(row[at]) else printable(row[at] or "") for at in shown))
    if rows:
        console().print(table)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"


def ago(moment: datetime | None) -> str:
    return (
        "never" if moment is None else f"{duration(max(0, (datetime.now(UTC) - moment).total_seconds()))} ago"
    )


def cost(summary: Summary) -> str:
    limited = f" ({summary.rate_limited:,} rate-limited)" if summary.rate_limited else ""
    left = "" if summary.quota_left is None else f", {summary.quota_left:,} left of today's quota"
    return f"{duration(summary.seconds)}, {counted(summary.api_calls, 'call')}{limited}{left}"
