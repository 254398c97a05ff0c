"""The summaries of `login`, `logout`, `profiles` and `check`."""

import platform

from crmferry.cli.show.common import print_table, say
from crmferry.hubspot.credentials import WHERE_KEYS_ARE
from crmferry.summaries.connect import (
    CheckSummary,
    LoginSummary,
    LogoutSummary,
    ProbeSummary,
    ProfilesSummary,
    TableAccess,
)

_KINDS = {"key": "Service Key or private app token", "oauth": "OAuth"}
_LINKS = "_associations"


def _account(summary: LoginSummary | CheckSummary) -> str:
    kind = summary.account_type.lower().replace("_", " ")
    return f"HubSpot account {summary.account_id} ({kind}, {summary.time_zone})"


def show_login(summary: LoginSummary) -> None:
    say(f"Connected to {_account(summary)}, as the profile {summary.profile}.", "bold")
    place = (
        "the system keyring" if summary.secret_in == "keyring" else f"a file of yours alone: {summary.file}"
    )
    say(f"The secret is in {place}")
    flag = "" if summary.default else f" --profile {summary.profile}"
    say(f"Next: `crmferry check{flag}` shows what it may do, and `crmferry sync{flag}` makes a copy.")


def show_logout(summary: LogoutSummary) -> None:
    say(f"Removed the profile {summary.profile} from this machine.")
    say("Its credential works until you delete the key, or uninstall the app, in HubSpot.", "dim")


def show_profiles(summary: ProfilesSummary) -> None:
    if not summary.profiles:
        say("There are no profiles. Make one with `crmferry login`.")
    print_table(
        ["profile", "account", "credential", "secret in", "host", "default"],
        (
            [
                each.profile,
                str(each.account_id),
                each.credential,
                each.secret_in,
                each.api_url,
                "yes" * each.default,
            ]
            for each in summary.profiles
        ),
    )


def show_check(summary: CheckSummary) -> None:
    source = f"the profile {summary.profile}" if summary.profile else "the environment"
    say(f"{_account(summary)} at {summary.api_url}", "bold")
    say(f"Credential: {_KINDS[summary.credential]}, from {source}")
    say(f"Limits: {_limits(summary)}\n")
    tables = {name: each for name, each in summary.tables.items() if not name.endswith(_LINKS)}
    print_table(
        ["table", "read", "write", "scopes to add"],
        ([name, each.read, each.write, _to_add(each)] for name, each in tables.items()),
    )
    say("\nA table of links goes with its object: deal_associations with deals.", "dim")
    for name, each in tables.items():
        if each.reason:
            say(f"{name}: {each.reason}", "dim")
    if summary.scopes is None:
        say("HubSpot does not tell this credential's scopes, so only a push can show whether it may write.")
    if any(map(_to_add, tables.values())):
        say(
            "Add only the scopes that you need, to the app, and log in again with --oauth."
            if summary.credential == "oauth"
            else f"Add only the scopes that you need, under {WHERE_KEYS_ARE}. The key stays the same."
        )


def _limits(summary: CheckSummary) -> str:
    burst = summary.calls_per_10_seconds
    rate = f"{burst:,} calls in 10 seconds" if burst else "no rate is stated"
    if summary.daily_quota is None:
        return f"{rate}; no daily quota is stated"
    if summary.quota_left is None:
        return f"{rate}; {summary.daily_quota:,} a day, of which HubSpot does not say how many are left"
    return (
        f"{rate}; {summary.quota_left:,} of today's {summary.daily_quota:,} are left, "
        f"and crmferry stops at {summary.quota_reserve:,}"
    )


def _to_add(table: TableAccess) -> str:
    return "\n".join([*table.add_to_read, *table.add_to_write])


def show_probe(summary: ProbeSummary) -> None:
    from importlib.metadata import version

    say(f"crmferry {version('crmferry')}, Python {platform.python_version()}, {platform.system()}", "bold")
    answers = {True: "yes", False: "NO", None: "cannot tell"}
    print_table(
        ["behaviour", "holds", "note"],
        ([each.behaviour, answers[each.holds], each.note] for each in summary.findings),
    )
    say(
        f"{summary.api_calls} read-only calls. This report has no data of yours, so it can go into a bug report."
    )
