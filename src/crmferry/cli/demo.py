"""`crmferry demo`: the real commands, on the sandbox."""

import contextlib
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import duckdb

import crmferry
from crmferry.catalog.schema import tuples
from crmferry.cli.output import Output, perform
from crmferry.cli.show import show
from crmferry.cli.show.common import print_table, say
from crmferry.errors import UsageError
from crmferry.sandbox import Account, Sandbox
from crmferry.summaries.common import Summary

FILE = "crmferry-demo.duckdb"
_ACCOUNT_ID = 4242
_TABLES = (
    "contacts,companies,deals,tickets,notes,contact_associations,deal_associations,owners,deal_pipeline*"
)
_QUESTIONS = {
    "What is in the sales pipeline?": """
SELECT s.label AS stage, count(*) AS deals, round(sum(d.amount)) AS amount
FROM deals d JOIN deal_pipeline_stages s ON s.id = d.dealstage AND s.pipeline_id = 'default'
GROUP BY s.label, s.display_order ORDER BY s.display_order""",
    "Which companies have brought in the most?": """
SELECT c.name AS company, count(*) AS deals, round(sum(d.amount)) AS won
FROM deals d
JOIN deal_associations a ON a.from_id = d.id AND a.to_table = 'companies' AND a.label = 'Primary'
JOIN companies c ON c.id = a.to_id
WHERE d.dealstage = 'closedwon' GROUP BY c.id, c.name ORDER BY won DESC LIMIT 3""",
    "How long does a deal stay in each stage?": """
SELECT s.label AS stage, round(avg(date_diff('hour', h.changed_at, h.left_at)) / 24)::int AS days
FROM (SELECT *, lead(changed_at) OVER (PARTITION BY id ORDER BY changed_at) AS left_at FROM property_history) h
JOIN deal_pipeline_stages s ON s.id = h.value AND s.pipeline_id = 'default'
WHERE h.left_at IS NOT NULL GROUP BY s.label, s.display_order ORDER BY s.display_order""",
}


def demo() -> int:
    """See it work on a pretend account, in crmferry-demo.duckdb. No HubSpot key is needed."""
    return perform(_tour, Output())


def _tour() -> Summary:
    _remove_last_demo()
    sandbox = Sandbox(contacts=1500, latency=0.02, tier="unlimited", portal_id=_ACCOUNT_ID, keep_calls=False)
    with (
        sandbox.serve() as url,
        tempfile.TemporaryDirectory() as home,
        patch.dict(os.environ, HUBSPOT_API_URL=url, HUBSPOT_TOKEN=sandbox.token, CRMFERRY_HOME=home),
    ):
        _step(
            "Copy a pretend HubSpot account, which runs on this machine",
            f"sync {FILE} --history deals.dealstage",
            lambda: crmferry.sync(FILE, history="deals.dealstage"),
        )
        for question, sql in _QUESTIONS.items():
            _ask(question, sql)
        _change(sandbox.account)
        _step(
            "In HubSpot, someone edits, archives, erases, merges and links records, and a formula changes",
            f"sync {FILE}",
            lambda: crmferry.sync(FILE),
        )
        _ask(
            "What left the copy, and why?",
            "\nSELECT table_name, id::text AS id, reason FROM deleted_records ORDER BY ALL",
        )
        _step("Prove that the copy is exact", f"audit {FILE}", lambda: crmferry.audit(FILE))
        _push_and_undo()
    say("\nTo connect your own account", "bold cyan")
    say("1. In HubSpot, make a Service Key with read scopes: Development > Keys > Service keys.")
    say("2. Run `crmferry login` and paste it, or set HUBSPOT_TOKEN to it. Then run `crmferry sync`.")
    return Summary()


def _remove_last_demo() -> None:
    if not Path(FILE).exists():
        return
    with contextlib.suppress(UsageError):
        if crmferry.status(FILE).account_id == _ACCOUNT_ID:
            for path in (FILE, f"{FILE}.wal"):
                Path(path).unlink(missing_ok=True)
            return
    raise UsageError(f"{FILE} was not made by the demo. Move it, or run the demo in another folder.")


def _step(title: str, command: str, job: Callable[[], Summary]) -> None:
    say(f"\n{title}", "bold cyan")
    say(f"$ crmferry {command}", "dim")
    summary = job()
    summary.quota_left = None  # this sandbox has no limits, so that the demo is quick
    if isinstance(summary, crmferry.SyncSummary):
        summary.skipped.clear()
    show(summary)


def _ask(question: str, sql: str) -> None:
    say(f"\n{question}", "bold cyan")
    for line in sql.strip().splitlines():
        say(line, "dim")
    with duckdb.connect(FILE, read_only=True) as db:
        answer = db.sql(sql).to_arrow_table()
    print_table(answer.column_names, tuples(answer))


def _push_and_undo() -> None:
    query = "SELECT hs_object_id, round(amount * 1.1) AS amount FROM deals WHERE dealstage = 'contractsent' LIMIT 3"
    push = partial(crmferry.push, "deals", FILE, query=query)
    _step(
        "Preview a price rise, computed in SQL",
        f'push deals {FILE} --query "{query}" --dry-run',
        partial(push, dry_run=True),
    )
    _step("Write it", "push …", partial(push, yes=True))
    _step("Think better of it", "undo last --yes", partial(crmferry.undo, "last", yes=True))


def _change(account: Account) -> None:
    contacts, companies, deals = (account.ids(name) for name in ("contacts", "companies", "deals"))
    for id_ in contacts[:5]:
        account.update("contacts", id_, {"city": "Tromsø"})
    account.archive("deals", deals[0])
    account.erase("contacts", contacts[10])
    account.merge("contacts", contacts[20], contacts[21])
    # These two move no modified date.
    account.link("contacts", contacts[30], "companies", companies[-1])
    account.set_computed("deals", deals[1], "score_formula", "99.5")
