"""Every value means what the person meant, or the push says why it cannot tell."""

from datetime import datetime, timedelta

import pytest
import xlsxwriter

import crmferry
from tests.support.pushing import STAMP, counts, deal, write_csv
from tests.support.spreadsheets import SPREADSHEETS


def written(world, name, *cells, **options):
    """What new contacts get for these cells, or why they are rejected."""
    rows = [{"email": f"p{n}@example.com", name: cell} for n, cell in enumerate(cells)]
    summary = world.push("contacts", write_csv("people.csv", rows), **options)
    verdicts = sorted(summary.examples + summary.problems, key=lambda each: each.row)
    return [world.value("contacts", each.id, name) if each.id else each.message for each in verdicts]


@pytest.mark.parametrize("cell", ["1782000000", "1728000000", "1782000001", "999900000", "202603251430"])
def test_a_number_that_is_no_count_of_milliseconds_is_no_date(world, cell):
    assert "is not a date" in written(world, "notes_last_contacted", cell)[0]


def test_a_day_in_early_1970_is_read_among_other_milliseconds(world):
    assert written(world, "date_of_birth", "1728000000", "631152000000") == ["1970-01-21", "1990-01-01"]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo", "America/Los_Angeles"])
def test_a_date_property_gets_the_day_as_written(world, zone):
    times = ["20:00:00-05:00", "19:00:00-05:00", "01:00:00+09:00", "02:00:00Z", "23:30:00Z"]
    cells = [f"2026-03-05T{each}" for each in times]
    assert written(world, "date_of_birth", *cells, timezone=zone) == ["2026-03-05"] * 5


@pytest.mark.parametrize("ending", [".xlsx", ".csv"])
def test_a_bare_date_under_another_zones_header_is_the_accounts_day(world, ending):
    times = ["2027-02-24T00:00:00Z", "2027-04-01T02:00:15Z", "2027-02-24T10:00:15Z"]
    world.wait(0.5 + 17)
    ids = sorted(world.account.create("deals", {"dealname": "A deal"}) for _ in times)
    for id_, time in zip(ids, times, strict=True):
        world.account.update("deals", id_, {"closedate": time})
    crmferry.export("deals", "out.xlsx", columns="id,closedate", labels=True)
    spreadsheet = SPREADSHEETS["German"]
    rows = spreadsheet.open("out.xlsx")
    rows[2][1] = datetime.fromisoformat("2027-04-01")
    rows[3][1] = rows[2][1] + timedelta(hours=9)
    assert counts(world.push("deals", spreadsheet.save(rows, f"edited{ending}"))) == {
        "unchanged": 1,
        "updated": 2,
    }
    after = [world.value("deals", id_, "closedate")[:16] for id_ in ids]
    assert after == ["2027-02-24T00:00", "2027-04-01T04:00", "2027-04-01T09:00"]


@pytest.mark.parametrize("date_format", [None, "MM/DD/YY"])
def test_a_short_year_that_lands_far_ahead_is_ambiguous(world, date_format):
    world.account.add_property("contacts", "renewal", "date")
    cells = ["3/25/37", "3/25/50", "3/25/2045", "3/25/38"]
    *days, refusal = written(world, "renewal", *cells, date_format=date_format)
    assert days == ["2037-03-25", "1950-03-25", "2045-03-25"]
    assert "1938 or 2038" in refusal


def test_nobody_is_born_in_the_future(world):
    born, refusal = written(world, "date_of_birth", "3/25/05", "3/25/27")
    assert (born, "1927 or 2027" in refusal) == ("2005-03-25", True)


def test_a_birthday_may_be_an_early_day_number_and_is_never_a_placeholder(world):
    *days, refusal = written(world, "date_of_birth", "31000", "18000", "0001-01-01T00:00:00")
    assert (days, "for no date" in refusal) == (["1984-11-14", "1949-04-12"], True)


def test_a_short_year_that_may_come_first_is_ambiguous(world):
    world.account.add_property("contacts", "renewal", "date")
    with pytest.raises(crmferry.UsageError, match="--date-format YY-MM-DD"):
        written(world, "renewal", "26-03-05", "26-11-12")
    assert written(world, "renewal", "26-03-05", date_format="YY-MM-DD") == ["2026-03-05"]
    assert written(world, "renewal", "26-03-26", "13-11-26") == ["2026-03-26", "2026-11-13"]


def new_deal(world, header, name, cell, **options):
    """What a new deal gets for this cell, or why it is rejected."""
    source = write_csv("deals.csv", [deal("A deal") | {header: cell}])
    summary = world.push("deals", source, mode="insert", map=[f"{header}={name}"], **options)
    [verdict] = summary.problems or summary.examples
    return world.value("deals", verdict.id, name) if verdict.id else verdict.message


@pytest.mark.parametrize(
    ("zone", "options", "outcome"),
    [
        ("(UTC-08:00)", {}, "T20:00"),
        ("(GMT+5:30)", {}, "T06:30"),
        ("UTC", {}, "T12:00"),
        ("(ET)", {}, "T17:00"),
        ("(NEW)", {}, "T17:00"),
        ("(PST)", {}, "give --timezone"),
        ("(PST)", {"timezone": "America/Los_Angeles"}, "T20:00"),
    ],
)
def test_a_time_is_in_its_headers_zone(world, zone, options, outcome):
    assert outcome in new_deal(world, f"Close Date {zone}", "closedate", "2026-01-15 12:00", **options)


def test_an_amount_is_in_its_headers_currency(world):
    world.account.add_property("deals", "price_eur", "number")
    assert "is in EUR" in new_deal(world, "Amount (EUR)", "amount", "5")
    assert new_deal(world, "Amount (EUR)", "price_eur", "5") == "5"
    assert new_deal(world, "Amount (USD)", "amount", "$1,500") == "1500"


def test_a_dollar_is_that_of_its_formats_country(world):
    with xlsxwriter.Workbook("deals.xlsx") as book:
        page = book.add_worksheet()
        page.write_row(0, 0, ["dealname", "dealstage", "amount"])
        for row, code in enumerate(["[$$-1009]#,##0", "[$$-es-MX]#,##0", "[$$-409]#,##0", "$#,##0"], 1):
            page.write_row(row, 0, [f"Deal {row}", "appointmentscheduled"])
            page.write(row, 2, 5, book.add_format({"num_format": code}))
    summary = world.push("deals", "deals.xlsx", mode="insert")
    assert (summary.created, [each.message.split()[5] for each in summary.problems]) == (2, ["CAD,", "MXN,"])


def test_unassigned_is_no_owner(world):
    assert written(world, "hubspot_owner_id", "Maya Gupta")[0].isdecimal()
    assert not written(world, "hubspot_owner_id", "Unassigned")[0]
    assert counts(world.push("contacts", "people.csv")) == {"unchanged": 1}


def test_a_page_in_a_directory_is_no_domain(world):
    pages = ["yelp.com/biz/joes", "maps.app.goo.gl/x", "guide.example/firm/a", "guide.example/firm/b"]
    pages += ["own.example/en/about", "own.example/en/contact"]
    summary = world.push("companies", [{"name": "A firm", "Website": each} for each in pages], key="domain")
    assert (summary.rejected, world.values("companies", "domain")) == (4, ["own.example"])


def test_a_domain_is_written_and_looked_up_as_a_bare_host(world):
    known = world.account.create("companies", {"name": "Old", "domain": "known.example"})
    world.wait(60)
    addresses = [
        "https://www.path.example/about?x=1",
        "HTTP://Port.example:8080#top",
        "www.shop.sub.example.",
        "https://www.known.example/contact",
        "n/a",
        "ada@mail.example",
    ]
    rows = [{"name": f"Firm {n}", "domain": each} for n, each in enumerate(addresses)]
    assert counts(world.push("companies", rows, key="domain")) == {"created": 3, "updated": 1, "rejected": 2}
    assert world.values("companies", "domain") == [
        "known.example",
        "path.example",
        "port.example",
        "shop.sub.example",
    ]
    assert world.value("companies", known, "name") == "Firm 3"
    assert counts(world.push("companies", rows[:4], key="domain")) == {"unchanged": 4}
    person = [{"email": "a@example.com", "firm": "http://path.example/team"}]
    assert counts(world.push("contacts", person, link="companies.domain=firm")) == {"created": 1}


def test_a_company_whose_domain_is_a_whole_address_is_still_found_by_it(world):
    world.account.create("companies", {"name": "Old", "domain": "https://www.old.example/about"})
    world.wait(60)
    rows = [{"name": "New", "domain": "https://www.old.example/about"}]
    assert counts(world.push("companies", rows, key="domain")) == {"updated": 1}


def call_lengths(world, header, *cells, **options):
    rows = [{"hs_timestamp": STAMP, header: cell} for cell in cells]
    assert world.push("calls", rows, mode="insert", **options).problems == []
    return sorted(map(int, world.values("calls", "hs_call_duration")))


@pytest.mark.parametrize(
    ("header", "cells", "options"),
    [
        (
            "hs_call_duration",
            ["00:03:25", "3:25", "3m 25s", "205 sec", "PT3M25S", timedelta(seconds=205)],
            {},
        ),
        ("hs_call_duration", ["205000", "0:03:25"], {}),
        ("Duration", ["00:03:25", "205"], {}),
        ("Duration (seconds)", [205], {}),
        ("Call duration (HH:mm:ss)", ["00:03:25"], {}),
        ("hs_call_duration", ["205"], {"duration_unit": "seconds"}),
    ],
)
def test_a_duration_is_read_in_its_unit(world, header, cells, options):
    assert call_lengths(world, header, *cells, **options) == [205_000] * len(cells)


def test_a_column_of_implausibly_short_calls_asks_for_its_unit(world):
    with pytest.raises(crmferry.UsageError, match=r"'205' a very short call.*--duration-unit"):
        call_lengths(world, "hs_call_duration", "205", "0", "1800")
    assert call_lengths(world, "hs_call_duration", "205", duration_unit="ms") == [205]
    crmferry.export("calls", "out.csv")
    assert counts(world.push("calls", "out.csv")) == {"unchanged": 1}


def test_any_property_that_is_shown_as_a_duration_takes_one(world):
    long, short, refusal = written(world, "time_on_hold", "26:00:00", "205", "3:25")
    assert (long, short, "not a length of time" in refusal) == ("93600000", "205", True)


def test_a_zones_short_name_is_read_only_where_it_is_the_accounts_own(world):
    cells = ["12/18/2026 10:02 AM EST", "2026-11-01 01:30 EDT", "2026-11-01 01:30 EST", "7/1/2026 9:00 CST"]
    *times, refusal = written(world, "notes_last_contacted", *cells)
    assert [each[:16] for each in times] == ["2026-12-18T15:02", "2026-11-01T05:30", "2026-11-01T06:30"]
    assert "--timezone" in refusal


@pytest.mark.parametrize("cell", ["mailto:a@example.com", "a@example.com,", "<a@example.com>"])
def test_an_address_with_what_stood_around_it_is_no_email(world, cell):
    assert (
        "is no email address" in world.push("contacts", [{"email": cell}], dry_run=True).problems[0].message
    )


def test_web_addresses_are_the_domains_of_a_list_that_has_no_others(world):
    sites = ["https://www.a.example/about?x=1", "https://uk.linkedin.com/company/b", "linkedin.com/company/c"]
    rows = [{"Company": "A firm", "Website": each} for each in [*sites, "https://www.linkedin.com/"]]
    summary = world.push("companies", write_csv("firms.csv", rows), key="domain")
    assert counts(summary) == {"created": 2, "rejected": 2}
    assert world.values("companies", "domain") == ["a.example", "linkedin.com"]


def test_a_diallers_log_needs_no_map(world):
    row = {"Start Time": "12/18/2026 10:02 AM EST", "Direction": "Inbound", "Notes": "Call back"}
    rows = [row | {"Duration": each} for each in ("00:03:25", "0:45", "205")]
    assert counts(world.push("calls", write_csv("log.csv", rows), mode="insert")) == {"created": 3}
    assert world.values("calls", "hs_call_duration") == ["205000", "205000", "45000"]


def test_a_preview_shows_the_first_new_records_however_far_down_they_are(world):
    rows = [{"email": "no address"}] * 1010 + [{"email": f"p{9999 - n}@example.com"} for n in range(1010)]
    examples = world.push("contacts", rows, dry_run=True).examples
    assert [each.message for each in examples[:2]] == ["Email: p9999@example.com", "Email: p9998@example.com"]
