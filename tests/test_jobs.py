import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import crmferry
from crmferry.jobs.file import load_job
from tests.support.pushing import read_csv, write_csv
from tests.support.world import DAY, HOUR


def save(text, encoding="utf-8"):
    Path("crmferry.toml").write_text(text, encoding=encoding)


def test_last_success_makes_an_export_incremental_and_loses_nothing_to_lag_or_a_wrong_clock(make_world):
    world = make_world(contacts=20, others=False)
    world.clock_error = DAY
    save(
        '[jobs.new]\ncommand = "export"\ntable = "contacts"\nfile = "${out}"\nmodified-since = "${last_success}"'
    )
    late = world.account.ids("contacts")[0]
    world.account.update("contacts", late, {"city": "Late"}, lag=600)
    assert crmferry.run("new", set={"out": "out.csv"}).rows == 20
    world.wait(2 * HOUR)
    crmferry.run("new", set="out=out.csv")
    assert [row["id"] for row in read_csv("out.csv")] == [str(late)]
    assert crmferry.run("new", set="out=out.csv").rows == 0
    assert crmferry.run("new", set="out=other.csv").rows == 20


def test_values_are_filled_in_and_stay_values(make_world, monkeypatch):
    world = make_world(contacts=0, others=False)
    nasty = "x' OR 1=1 --"
    write_csv(
        "in.csv", [{"email": "a@example.com", "city": nasty}, {"email": "b@example.com", "city": "Oslo"}]
    )
    save("""
        [jobs.send]
        command = "push"
        object = "contacts"
        source = "in.csv"
        query = "SELECT * FROM source WHERE city = '${city}' AND ${today} > DATE '2020-01-01'"
        max_creates = "${most}"
        value = { jobtitle = "${profile} ${today} $${kept}" }
        results = "results-${now}.csv"
    """)
    monkeypatch.setenv("most", "1")
    assert crmferry.run("send", set={"city": nasty}, dry_run=True).dry_run
    crmferry.run("send", set={"city": nasty})
    assert (world.values("contacts", "city"), world.values("contacts", "jobtitle")) == (
        [nasty],
        ["default 2027-01-03 ${kept}"],
    )
    assert list(Path().glob("results-20270103T*Z.csv"))
    for given_values, message in ((None, "needs a value for city"), ({"citty": "x"}, "Did you mean city")):
        with pytest.raises(crmferry.UsageError, match=message):
            crmferry.run("send", set=given_values)


def test_all_mistakes_are_reported_together_before_anything_runs(make_world, cli):
    world = make_world()
    save("""[jobs.good]
command = "sync"

[jobs.bad]
command = "export"
colums = "id"
limit = "ten"
file = "${HUBSPOT_TOKEN}.csv"

[jobs.worse]
command = "sync"
api_url = "https://elsewhere.example"
mode = "fast"

[jobs.odd]
command = "copy"
[job.lost]
""")
    code, _, err = cli("run", "good")
    assert (code, world.sandbox.call_count) == (2, 0)
    for expected in (
        "line 6, jobs.bad.colums: export has no such key. Did you mean columns?",
        "line 7, jobs.bad.limit: It must be a whole number",
        "line 8, jobs.bad.file: A job cannot use ${HUBSPOT_TOKEN}",
        "line 4, jobs.bad: It lacks table",
        "jobs.worse.api_url: sync has no such key",
        "jobs.worse.mode: It must be one of auto",
        "jobs.odd.command: It must be one of",
        "line 17, job: Only [jobs.NAME]",
    ):
        assert expected in err


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_job_file_as_windows_saves_it(encoding):
    Path("crmferry.toml").write_bytes(
        '[jobs.a]\r\ncommand = "export"\r\ntable = "deals"\r\nwhere = "city = Tromsø"\r\n'.encode(encoding)
    )
    assert load_job(Path("crmferry.toml"), "a").settings["where"] == ["city = Tromsø"]


KEYS = st.sampled_from(
    ["command", "table", "where", "limit", "every", "map", "query", "object", "source", "no-compare", "x"]
)
VALUES = st.sampled_from(
    [
        '"push"',
        '"sync"',
        '"export"',
        "true",
        "-1",
        "1.5",
        "[1]",
        '["${"]',
        "{a = 1}",
        "\"'${a}b'\"",
        "2026-01-01",
        "[[]]",
    ]
)


@given(
    st.lists(
        st.tuples(KEYS, VALUES).map(" = ".join)
        | st.sampled_from(["[jobs.a]", "[[jobs]]", "jobs = 1", "[jobs.a.map]"])
    )
)
def test_any_job_file_is_understood_or_refused(lines):
    save("\n".join(["[jobs.a]", *lines][len(lines) % 2 :]))
    try:
        assert load_job(Path("crmferry.toml"), "a").command in ("push", "sync", "export")
    except crmferry.UsageError as error:
        assert "crmferry.toml" in str(error)  # noqa: PT017


def test_a_job_is_documented(make_world):
    make_world(contacts=20)
    save("""
        [jobs.notes]
        command = "push"
        object = "notes"
        source = "postgresql://ada:s3cret@127.0.0.1/db"
        query = "SELECT * FROM visits"
        map = { text = "hs_note_body" }
        link = ["contacts.email=who"]
    """)
    assert crmferry.docs("job.md", job="notes").tables == ["notes", "contacts"]
    page = Path("job.md").read_text()
    assert "s3cret" not in page
    for expected in (
        "postgresql://ada@127.0.0.1/db",
        "| Column text | hs_note_body |",
        "| who |  | contacts | email |",
    ):
        assert expected in page


def test_json_logs_have_each_polls_figures(make_world, cli):
    world = make_world(contacts=5, others=False)
    code, _, err = cli("sync", "--tables", "contacts,carts", "--log-format", "json")
    *_, poll, failure = map(json.loads, err.splitlines())
    assert (poll["event"], poll["tables"]["contacts"]["inserted"], poll["failed"]) == ("poll", 5, ["carts"])
    assert (poll["api_calls"], poll["rate_limited"]) == (world.sandbox.call_count, 0)
    assert poll["quota_left"] == pytest.approx(world.sandbox.daily_remaining, abs=10)
    assert poll["tables"]["contacts"]["lag_seconds"] < 5
    assert (code, failure["level"], failure["exit_code"]) == (1, "error", 1)


def test_a_job_file_in_a_legacy_code_page_is_refused_and_not_guessed_at():
    save('[jobs.a]\ncommand = "export"\ntable = "deals"\nsearch = "Århus"\n', "cp1252")
    with pytest.raises(crmferry.UsageError, match=r"Line 4 of crmferry\.toml is not UTF-8"):
        crmferry.run("a")


def test_a_missing_key_is_placed_at_its_own_job():
    save('\n[jobs.a]\ntable = "deals"\n\n[jobs.b]\ncommand = "sync"\n')
    with pytest.raises(crmferry.UsageError, match=r"line 2, jobs\.a\.command"):
        crmferry.run("b")


def test_a_query_can_hold_a_dollar_and_a_brace(make_world):
    world = make_world(contacts=0, others=False)
    write_csv("in.csv", [{"email": "a@example.com"}])
    save("""
        [jobs.send]
        command = "push"
        object = "contacts"
        source = "in.csv"
        query = "SELECT email, '$${kept}' AS jobtitle, $${quoted}$$ AS city FROM source"
    """)
    crmferry.run("send")
    assert world.values("contacts", "jobtitle") + world.values("contacts", "city") == ["${kept}", "{quoted}"]


def test_a_job_that_writes_to_standard_output_has_it_to_itself(make_world, cli):
    make_world(contacts=3, others=False)
    save("""
        [jobs.events]
        command = "sync"
        destination = "-"
        tables = "contacts"
        [jobs.rows]
        command = "export"
        table = "contacts"
        format = "jsonl"
    """)
    code, out, err = cli("run", "events")
    assert (code, all(map(json.loads, out.splitlines())), "1 table, with 3 rows" in err) == (0, True, True)
    code, out, err = cli("run", "rows", "--json")
    assert (code, len(out.splitlines()), json.loads(err)["rows"]) == (0, 3, 3)
