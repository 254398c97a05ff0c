"""The summaries of `push`, `undo` and `runs`."""

from collections.abc import Iterable
from dataclasses import fields

from crmferry.cli.show.common import cost, counted, print_table, say
from crmferry.summaries.push import Counts, PushSummary, RunsSummary, UndoSummary, Verdict

_NAMES_SHOWN = 12
_LEFT_SHOWN = 50
_RUNS_SHOWN = 30


def _counts(counts: Counts) -> str:
    numbers = ((field.name, getattr(counts, field.name)) for field in fields(Counts))
    return ", ".join(f"{number:,} {name}" for name, number in numbers if number)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _verdicts(verdicts: Iterable[Verdict]) -> None:
    print_table(
        ["row", "status", "record", "details"],
        ([str(each.row), each.status, str(each.id or ""), each.message] for each in verdicts),
    )


def show_push(summary: PushSummary) -> None:
    if summary.dry_run:
        say(
            f"To {summary.object} in account {summary.account_id}"
            + (f", by {summary.key}" if summary.key else ""),
            "bold",
        )
        if renamed := [f"{header} → {name}" for header, name in summary.columns.items() if header != name]:
            say(f"Columns: {_some(renamed)}")
    if summary.skipped_columns:
        say(f"Columns not written: {_some(summary.skipped_columns)}", "dim")
    _verdicts([*summary.examples, *summary.problems] if summary.dry_run else summary.problems)
    if summary.changes and (summary.dry_run or not summary.rejected):
        say(f"Changes: {_some([f'{name} in {count:,}' for name, count in summary.changes.items()])}")
    for warning in summary.warnings:
        say(warning, "yellow")
    counts = _counts(summary) or "no rows"
    if summary.dry_run:
        say(
            f"Expected: {counts}. Writing would take about {counted(summary.write_calls, 'call')}. "
            "Nothing has been written.",
            "bold",
        )
    else:
        say(f"Run {summary.run}: {counts}. Took {cost(summary)}.", "bold")
    if summary.results:
        say(f"Every row's verdict is in {summary.results}.")
    elif summary.rejected + summary.unconfirmed > len(summary.problems):
        say(
            "For every row's verdict, add --results FILE."
            if summary.dry_run
            else f"For the other rows: crmferry runs {summary.run}"
        )
    if not summary.dry_run and (summary.created or summary.updated) and summary.object != "subscriptions":
        say(f"To take it back: crmferry undo {summary.run}", "dim")


def show_undo(summary: UndoSummary) -> None:
    print_table(
        ["record", "left alone"],
        ([str(each.id or ""), each.reason] for each in summary.left_alone[:_LEFT_SHOWN]),
    )
    if len(summary.left_alone) > _LEFT_SHOWN:
        say(f"And {len(summary.left_alone) - _LEFT_SHOWN:,} more, which --json lists.")
    for sentence in summary.irreversible:
        say(sentence, "yellow")
    done = (
        f"{counted(summary.restored, 'record')} restored, {summary.archived:,} archived, "
        f"{counted(summary.unlinked, 'link')} removed"
    )
    if summary.dry_run:
        say(
            f"Undoing run {summary.run} on {summary.object} would leave {done}. Nothing has been written.",
            "bold",
        )
    else:
        say(f"Undid run {summary.run} on {summary.object}: {done}.", "bold")


def show_runs(summary: RunsSummary) -> None:
    if not summary.runs:
        say("No push has been made from this machine in the last 90 days.")
    print_table(
        ["run", "account", "object", "mode", "source", "rows", "state"],
        (
            [
                run.run,
                str(run.account_id),
                run.object,
                run.mode,
                run.source,
                _counts(run),
                "undone" if run.undone else None if run.finished else "unfinished",
            ]
            for run in summary.runs[:_RUNS_SHOWN]
        ),
    )
    if summary.problems:
        say()
        _verdicts(summary.problems)
