"""An export can be edited and pushed back."""

from pathlib import Path

import openpyxl
import pytest

import crmferry
from tests.support.pushing import counts, read_csv, write_csv, writes

FORMATS = [
    ("out.csv", {}),
    ("out.csv", {"raw": True}),
    ("out.tsv", {"labels": True, "timezone": "Asia/Kolkata"}),
    ("out.xlsx", {"timezone": "America/New_York"}),
    ("out.xlsx", {"labels": True}),
    ("out.jsonl", {}),
    ("out.parquet", {}),
    ("out.parquet", {"columns": "id,city,size"}),
]
AWKWARD = [
    {"city": " spaces ", "size": "0.2000000000000000111022", "seen": "2026-11-01T06:30:00.123Z"},
    {"city": "=formula", "size": "12;34", "seen": "2026-11-01T05:30:00Z"},
    {"city": "'=quoted", "size": "-12345678901234567.89", "seen": "1850-01-01T00:00:00Z"},
    {"city": "two\r\nlines\x1b", "size": "1.234", "lifecyclestage": "retired option"},
    {"city": "#N/A", "size": "1E30", "phone": "1.23457E+11"},
    {"city": "Total", "phone": "+47 00123", "lastname": "non\u00a0breaking"},
]


@pytest.mark.parametrize(("file", "options"), FORMATS, ids=str)
def test_an_untouched_export_writes_nothing_even_after_others_have_edited(make_world, file, options):
    world = make_world(contacts=40, others=False, odd_values=0.3)
    world.account.add_property("contacts", "size", "number")
    world.account.add_property("contacts", "seen", "datetime")
    ids = [world.account.create("contacts", values) for values in AWKWARD]
    world.wait(60)
    crmferry.export("contacts", file, **options)
    world.wait(60)
    world.account.update("contacts", ids[0], {"city": "A colleague's", "phone": "9"})
    world.account.update("contacts", ids[1], {"city": ""})
    with world.watching() as calls:
        summary = world.push("contacts", file, clear_blanks=True)
    assert (summary.problems, counts(summary), writes(calls)) == ([], {"unchanged": 46}, [])


@pytest.mark.parametrize("table", ["deals", "companies", "tickets", "notes", "custom_cars"])
def test_an_untouched_labelled_workbook_of_any_object_writes_nothing(make_world, table):
    world = make_world(contacts=150)
    rows = crmferry.export(table, "out.xlsx", labels=True).rows
    assert counts(world.push(table, "out.xlsx")) == {"unchanged": rows}


def test_only_edited_cells_are_sent_and_a_colleagues_edits_stay(any_world):
    world = any_world
    ids = sorted(
        world.account.create("contacts", {"email": f"p{n}@example.com", "city": "Then", "phone": "1"})
        for n in range(4)
    )
    crmferry.export("contacts", "out.csv")
    rows = read_csv("out.csv")
    for row in rows[:3]:
        row["city"], row["score_formula"] = "Mine", "5"
    write_csv("out.csv", rows)
    world.wait(60)
    for id_, edit in zip(ids[1:], ({"phone": "2"}, {"city": "Theirs"}, {"city": "Theirs"}), strict=True):
        world.account.update("contacts", id_, edit)

    with world.watching() as calls:
        summary = world.push("contacts", "out.csv")
    assert counts(summary) == {"updated": 2, "rejected": 1, "unchanged": 1}
    assert {"score_formula", "lastmodifieddate"} <= set(summary.skipped_columns)
    assert [each["properties"] for each in writes(calls)[0].body["inputs"]] == [{"city": "Mine"}] * 2
    assert "from Then to Theirs" in summary.problems[0].message
    with pytest.raises(crmferry.UsageError, match="--no-compare would revert"):
        world.push("contacts", "out.csv", compare=False)

    world.push("contacts", "out.csv", overwrite=True)
    assert [world.value("contacts", id_, "city") for id_ in ids] == ["Mine", "Mine", "Mine", "Theirs"]
    assert world.value("contacts", ids[1], "phone") == "2"


def test_an_edited_workbook_with_a_row_added(world):
    id_ = world.account.create(
        "deals", {"dealname": "Old", "pipeline": "default", "dealstage": "contractsent"}
    )
    crmferry.export("deals", "out.xlsx", columns="id,dealname,dealstage", labels=True)
    book = openpyxl.load_workbook("out.xlsx")
    book.active["C2"] = "Closed Won"
    book.active.append([None, "Added", "Closed Lost"])
    book.save("out.xlsx")
    assert counts(world.push("deals", "out.xlsx")) == {"updated": 1, "created": 1}
    assert world.value("deals", id_, "dealstage") == "closedwon"
    assert counts(world.push("deals", "out.xlsx")) == {"unchanged": 2}


def test_json_lines_with_no_odd_value_is_known_as_an_export_and_an_empty_one_is_no_error(make_world):
    world = make_world(contacts=5, others=False)
    for name, rows in (("contacts", {"unchanged": 5}), ("deals", {})):
        crmferry.export(name, "out.jsonl")
        assert counts(world.push(name, "out.jsonl")) == rows
    assert counts(world.push("notes", [], link="contacts.email=who")) == {}


def test_one_export_can_be_edited_and_pushed_again_and_again(world):
    id_ = world.account.create("contacts", {"email": "a@example.com", "city": "Oslo"})
    crmferry.export("contacts", "out.csv", columns="id,city")
    [row] = read_csv("out.csv")
    write_csv("untouched.csv", [row])
    for city in ("Pariss", "Paris", "Oslo", "Rome"):
        assert counts(world.push("contacts", write_csv("out.csv", [row | {"city": city}]))) == {"updated": 1}
    assert counts(world.push("contacts", "untouched.csv")) == {"unchanged": 1}
    world.account.update("contacts", id_, {"city": "Oslo"})
    assert counts(world.push("contacts", "out.csv")) == {"unchanged": 1}


def _with_added(world, *names, **export):
    """An export of one deal, with these rows added and pushed. Gives its rows."""
    world.account.create("deals", {"dealname": "Old", "pipeline": "default", "dealstage": "contractsent"})
    crmferry.export("deals", "out.csv", columns="hs_object_id,dealname,amount,dealstage", **export)
    [old] = read_csv("out.csv")
    added = dict.fromkeys(old, "") | {"amount": "100", "dealstage": "closedwon"}
    rows = [old, *(added | {"dealname": name} for name in names)]
    assert world.push("deals", write_csv("out.csv", rows)).created == len(names)
    return rows


@pytest.mark.parametrize(("saved_as", "raw"), [("out.csv", False), ("v2.csv", False), ("./out.csv", True)])
@pytest.mark.parametrize("correction", [{"dealname": "Second"}, {"amount": "250"}, {"amount": ""}], ids=str)
def test_a_corrected_row_with_a_blank_id_makes_no_second_record(world, saved_as, raw, correction):
    old, first, second = _with_added(world, "First", "Secnod", raw=raw)
    id_ = next(
        id_ for id_, each in world.account.records("deals").items() if "Secnod" in each.properties.values()
    )
    rows = [old, second | correction, first]
    summary = world.push("deals", write_csv(saved_as, rows))
    assert counts(summary) == {"unchanged": 2, "rejected": 1}
    assert f"put {id_} in this cell" in summary.problems[0].message
    assert world.values("deals", "dealname") == ["First", "Old", "Secnod"]


@pytest.mark.parametrize("copied", [(), ("_origin", "_updated_at")], ids=["no date", "copied date"])
def test_an_added_row_that_is_given_its_id_is_edited_like_any_other(world, copied):
    old, added = _with_added(world, "Addde")
    date = {name: old[name] for name in copied}
    id_ = next(id_ for id_ in world.account.records("deals") if str(id_) != old["hs_object_id"])
    world.wait(60)
    world.account.update("deals", id_, {"amount": "999"})
    for name in ("Added", "Added twice"):
        row = added | date | {"hs_object_id": id_, "dealname": name}
        assert counts(world.push("deals", write_csv("out.csv", [old, row]))) == {"unchanged": 1, "updated": 1}
        assert [world.value("deals", id_, each) for each in ("dealname", "amount")] == [name, "999"]


@pytest.mark.parametrize("above", [0, 2])
def test_a_corrected_row_is_known_also_when_it_has_moved(world, above):
    world.account.create("companies", {"name": "Old"})
    crmferry.export("companies", "out.csv", columns="id,name,city")
    [old] = read_csv("out.csv")
    added = dict.fromkeys(old, "") | {"name": "Acme", "city": "Olso"}
    assert world.push("companies", write_csv("out.csv", [old, added])).created == 1
    rows = [*[old] * above, added | {"city": "Oslo"}, old]
    assert world.push("companies", write_csv("out.csv", rows)).rejected == 1
    assert world.values("companies", "name") == ["Acme", "Old"]


def test_a_nightly_file_of_new_rows_is_not_taken_for_corrections(world):
    constant = {"Record ID": "", "pipeline": "default", "dealstage": "closedwon", "amount": "5"}
    for night in range(3):
        rows = [constant | {"dealname": f"Deal {night}.{n}"} for n in range(4)]
        assert counts(world.push("deals", write_csv("nightly.csv", rows))) == {"created": 4}


def test_blank_texts_in_an_untouched_export_stay_as_they_are(world):
    for text in ("\r\n", "\t", "\r", "'\t", " ", "\t=1"):
        world.account.create("contacts", {"jobtitle": text})
    crmferry.export("contacts", "out.csv", columns="id,jobtitle")
    assert counts(world.push("contacts", "out.csv")) == {"unchanged": 6}


def test_new_rows_are_not_taken_for_corrections(world):
    old, first = _with_added(world, "First")

    def created(*rows, **options):
        return world.push("deals", write_csv("out.csv", rows), **options).created

    assert created(old, first, first | {"dealname": "Beside it"}) == 1
    assert created(old, first | {"dealname": "Unlike it", "amount": "7", "dealstage": "closedlost"}) == 1
    assert created(first | {"dealname": "Meant"}, mode="insert") == 1
    world.wait(60)
    world.account.update("deals", int(old["hs_object_id"]), {"amount": "1"})
    crmferry.export("deals", "out.csv", columns="hs_object_id,dealname,amount,dealstage", limit=1)
    [old] = read_csv("out.csv")
    assert created(old, first | {"dealname": "In a later export"}) == 1
    world.undo()
    assert created(old, first | {"dealname": "After an undo"}) == 1


@pytest.mark.parametrize("file", ["out.jsonl", "out.csv"])
def test_a_raw_export_keeps_its_columns_and_reverts_nothing_with_its_date_or_without(world, file):
    id_ = world.account.create("contacts", {"email": "a@example.com", "city": "Then"})
    crmferry.export("contacts", file, columns="id,city", raw=file == "out.csv")
    crmferry.export("contacts", f"dated-{file}", columns="id,city,_updated_at", raw=file == "out.csv")
    assert "_origin" not in Path(file).read_text() + Path(f"dated-{file}").read_text()
    world.wait(60)
    world.account.update("contacts", id_, {"city": "Theirs"})
    with pytest.raises(crmferry.UsageError, match="--key id"):
        world.push("contacts", file)
    assert counts(world.push("contacts", file, key="id")) == {"rejected": 1}
    assert counts(world.push("contacts", f"dated-{file}")) == {"unchanged": 1}
