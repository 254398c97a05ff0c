"""A sheet gives the same rows in every workbook format, at a cost that follows its content."""

import struct
import zipfile
from datetime import date, datetime
from pathlib import Path

import pytest

from crmferry.errors import UsageError
from crmferry.pushing.cell import Amount, BadCell
from tests.support.sources import opened, records, rows
from tests.support.workbooks import SAVED, page, record, workbook, write_xlsb, write_xlsx

every_format = pytest.mark.parametrize("ending", ["xlsx", "xlsm", "xlsb", "xls", "ods"])
WRITERS = pytest.mark.parametrize("write", [write_xlsx, write_xlsb])


def seen(cell):
    if isinstance(cell, BadCell):
        return f"bad {cell.text}"
    if isinstance(cell, bool):
        return f"yes or no: {cell}"
    return (cell.sign, cell) if isinstance(cell, Amount) else cell


@every_format
def test_a_sheet_is_read_as_it_looks(ending):
    with opened(workbook("looks", ending), hidden_rows="include") as source:
        assert (source.headers, source.warnings) == (["name", "zip", "amount", "city", "other"], [])
        assert {row.number: list(map(seen, row.cells)) for row in source.rows()} == {
            3: ["Zoë  佐藤", "02110", ("€", 5.5), "Oslo", "15%"],
            4: ["Hidden", "12345", ("¥", 500000), "Oslo", date(2026, 3, 4)],
            5: ["two\nlines", "060-0001", ("$", -3), "bad #N/A", "yes or no: True"],
            6: ["bad #DIV/0!", 123, ("USD", 7), None, datetime.fromisoformat("2026-03-04T18:00")],
            7: ["Clock", "00123", 1234.5, "12:00:00", "1 day, 6:00:00"],
        }


@every_format
def test_hidden_rows_need_a_choice_and_a_hidden_sheet_its_name(ending):
    path = workbook("looks", ending)
    with pytest.raises(UsageError, match=r"row 4 hidden.*--hidden-rows"):
        rows(path)
    assert [row.number for row in rows(path, hidden_rows="skip")] == [3, 5, 6, 7]
    assert records(path, sheet="old") == [{"email": "old@example.com", "name": "Old"}]


@every_format
def test_a_stray_cell_rejects_only_its_own_row(ending):
    with opened(workbook("stray", ending), hidden_rows="skip") as source:
        assert source.headers == ["name", "zip", "Column E", "city"]
        first, second, stray = source.rows()
    assert (first, second) == ((2, ["A", "001", "x", "Oslo"], None), (3, ["B", None, "y", "Oslo"], None))
    assert stray.number == 65_536
    assert "right of the last header" in stray.flaw


@WRITERS
def test_the_very_last_cell_of_a_sheet_costs_nothing(write):
    """Its rectangle has 17 billion cells."""
    path = write(Path("far"), [page("One", [["name"], ["A"], ["B"]], more={(1_048_575, 16_383): 1})])
    assert [(row.number, row.cells) for row in rows(path)] == [(2, ["A"]), (3, ["B"]), (1_048_576, [None])]


@WRITERS
def test_a_sheet_that_would_exhaust_memory_is_refused(write):
    diagonal = {(index, index): 1 for index in range(5000)}
    with pytest.raises(UsageError, match="700 MB of memory"):
        rows(write(Path("wide"), [page("One", [], more=diagonal)]))


def test_a_long_text_counts_for_each_xlsb_cell_that_has_it():
    with pytest.raises(UsageError, match="700 MB of memory"):
        rows(write_xlsb(Path("long"), [page("One", [["name"], *[["x" * 32_000]] * 25_000])]))


def test_an_xlsb_cell_that_the_library_would_drop_stops_the_push():
    without_column = record(16, struct.pack("<Id", 0, 1.5))
    with pytest.raises(UsageError, match=r"row 2 .* save it as \.xlsx"):
        rows(write_xlsb(Path("short"), [page("One", [["name", "amount"], ["A", without_column]])]))


def edited(path, part, old, new):
    with zipfile.ZipFile(path) as source, zipfile.ZipFile("edited", "w", zipfile.ZIP_DEFLATED) as copy:
        for name in source.namelist():
            data = source.read(name)
            assert name != part or old in data
            copy.writestr(name, data.replace(old, new) if name == part else data)
    return "edited"


def test_a_sparse_sheet_whose_cells_do_not_say_where_they_are_is_not_misplaced():
    path = write_xlsx(Path("a"), [page("One", [["name", "city"], ["A", "Oslo"]], more={(99_999, 0): "Z"})])
    found = rows(edited(path, "xl/worksheets/sheet1.xml", b' r="B2"', b""))
    assert [(row.number, row.cells) for row in found] == [(2, ["A", "Oslo"]), (100_000, ["Z", None])]


def test_open_document_is_sized_by_its_values_however_they_are_repeated():
    def with_rows(cell):
        vast = (
            '<table:table-row table:number-rows-repeated="1000000">'
            f'<table:table-cell table:number-columns-repeated="40" {cell}/></table:table-row></table:table>'
        )
        return edited(SAVED / "stray.ods", "content.xml", b"</table:table>", vast.encode())

    assert len(records(with_rows(""), hidden_rows="include")) == 3
    with pytest.raises(UsageError, match="700 MB of memory"):
        rows(with_rows('office:value-type="float" office:value="1"'))


def test_a_workbook_that_unpacks_to_too_much_is_refused():
    path = workbook("looks", "xlsb")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("padding", bytes(32 * 2**20))
    with pytest.raises(UsageError, match="unpacks to more than 32 MB"):
        rows(path)


@every_format
def test_a_download_that_was_cut_short_is_explained(ending, capsys):
    data = workbook("looks", ending).read_bytes()
    for share in (0.1, 0.5, 0.8):
        with pytest.raises(UsageError, match="damaged"):
            rows(data[: int(len(data) * share)], hidden_rows="include")
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "start",
    [
        '<head><META http-equiv="Content-Type"></head><table><tr><th>Email',
        "\r\n<!-- report --><table>",
        "<h1>Leads</h1><table>",
        '<?xml version="1.0"?><Workbook>',
        '<Workbook xmlns="urn:schemas-microsoft-com:office:spreadsheet">',
        "MIME-Version: 1.0\r\n",
    ],
)
def test_a_web_page_saved_as_xls_is_named(start, encoding):
    Path("report.xls").write_text(start, encoding=encoding)
    with pytest.raises(UsageError, match=r"web page \(HTML\) or XML.*save it as \.xlsx"):
        rows("report.xls")


def test_a_table_whose_cells_hold_markup_is_no_web_page():
    assert records(b"<id>,name\n1,<b>A</b>\n") == [{"<id>": "1", "name": "<b>A</b>"}]
