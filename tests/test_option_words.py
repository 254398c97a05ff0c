"""An option's words are taken in any case, and a job file's values as people type them."""

from pathlib import Path

import pytest

import crmferry
from tests.support.pushing import counts, people, write_csv

JOB = "[jobs.load]\nobject = 'contacts'\nsource = 'in.csv'\n"


@pytest.fixture
def world(make_world):
    write_csv("in.csv", people(2))
    return make_world(contacts=0, others=False)


def test_words_in_any_case(world, cli):
    assert cli("push", "Contacts", "in.csv", "--mode", "INSERT", "--log-format", "Text")[0] == 0
    assert counts(world.push("contacts", "in.csv", mode="Update", missing_link="SKIP")) == {"unchanged": 2}
    code, out, _ = cli(
        "export", "contacts", "--columns", "email,city", "--format", "CSV", "--delimiter", "TAB"
    )
    assert (code, out.splitlines()[0].split("\t")[:2]) == (0, ["email", "city"])
    code, _, err = cli("push", "contacts", "in.csv", "--mode", "INSRT")
    assert (code, "upsert" in err) == (2, True)


def test_a_subscription_goes_by_the_name_of_its_contact_property(world):
    row = {"email": "a@example.com", "subscription_id": "hs_email_optout_124", "is_subscribed": "true"}
    assert counts(world.push("subscriptions", [row])) == {"updated": 1}
    assert counts(world.push("subscriptions", [row | {"subscription_id": 124}])) == {"unchanged": 1}


def run_job(lines):
    Path("crmferry.toml").write_text(JOB + lines, encoding="utf-8")
    return crmferry.run("load")


def test_a_job_files_values_may_be_quoted_and_in_any_case(world):
    summary = run_job(
        'Command = "Push"\nmode = "INSERT"\nmax_creates = "500"\nDry-Run = "TRUE"\nno_compare = "false"'
    )
    assert (summary.dry_run, counts(summary)) == (True, {"created": 2})


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('max_creates = "1"', "--max-creates is 1"),
        ('max_creates = "null"', "must be a whole number"),
        ('dry_run = "perhaps"', "must be true or false"),
        ("dry_run =\xa0true", "no-break spaces"),
        ("dry_run = true\ndry-run = false", "already set it"),
    ],
)
def test_a_job_files_guards_cannot_be_misread(world, line, message):
    with pytest.raises(crmferry.UsageError, match=message):
        run_job(f'command = "push"\n{line}')
    assert not world.account.records("contacts")
