"""`runs`: the pushes that this machine's journals remember."""

from datetime import UTC, datetime

from crmferry import runtime
from crmferry.errors import UsageError, nearest
from crmferry.options.push import RunsOptions
from crmferry.pushing.journal_file import KEPT, accounts, open_journal
from crmferry.summaries.push import PastRun, RunsSummary

LAST = "last"


def named(name: str, runs: list[PastRun]) -> PastRun:
    for run in runs:
        if name in (run.run, LAST):
            return run
    raise UsageError(
        f"There is no run {name!r}. The journal is on the machine that pushed, and keeps {KEPT.days} days. "
        + nearest(name, (run.run for run in runs[:12]))
    )


async def runs(options: RunsOptions) -> RunsSummary:
    now = datetime.fromtimestamp(runtime.current().clock(), UTC)
    found: list[PastRun] = []
    for account in accounts():
        with open_journal(account, None, create=False) as journal:
            found += [run for run in journal.runs() if run.started > now - KEPT]
    found.sort(key=lambda run: run.started, reverse=True)
    if options.run is None:
        return RunsSummary(runs=found)
    run = named(options.run, found)
    with open_journal(run.account_id, None, create=False) as journal:
        verdicts = journal.verdicts(run.run)
    problems = [each for each in verdicts if each.status in ("rejected", "unconfirmed")]
    changes = [each for each in verdicts if each.status not in ("rejected", "unconfirmed")]
    return RunsSummary(runs=[run], problems=problems, changes=changes)
