"""A text file's names are read as they were typed, or the push stops and says why."""

import io
import sys
from pathlib import Path

import pytest

from crmferry.errors import UsageError
from tests.support.sources import opened, records, rows

ENGLISH = ["Smith"] * 200


def saved(names, encoding):
    lines = (f"p{number}@example.com,{name}\r\n" for number, name in enumerate(names))
    return ("email,name\r\n" + "".join(lines)).encode(encoding)


def names_in(data, **options):
    return [record["name"] for record in records(data, **options)]


@pytest.mark.parametrize(
    "names",
    [
        *("José", "Müller", "Hélène", "René", "Muñoz", "João", "Niccolò", "Zoë", "Tromsø", "Øyvind", "Åsa"),
        *(
            "O\u2019Brien",
            "€500",
            "£5",
            "“Best” deal",
            "Acme®",
            "Sales \u2013 EMEA",
            "Nº 5",
            "20°C",
            "New\xa0York",
        ),
        *(
            "François|Lefèvre|Cœur",
            "Jürgen|Weiß|Köhler",
            "Ordóñez|Dávila|¿Qué?",
            "Søren|Sæther|Mäkinen|Väinö",
        ),
        *("Gonçalves|São Paulo|Simões", "Þórður|Guðmundsson", "MÜLLER|FRANÇOIS", "Donà|Segrè|Cantù"),
    ],
)
def test_western_excel_files_need_no_flag(names):
    assert names_in(saved(names.split("|"), "cp1252")) == names.split("|")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("names", [["Smith"], ["é"], ["佐藤", "Dvořák"], [*ENGLISH * 20, "Zoë"]], ids=len)
def test_unicode_needs_no_flag_and_no_warning(encoding, names):
    with opened(saved(names, encoding)) as source:
        assert [row.cells[1] for row in source.rows()] == names
        assert not source.warnings


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp932", ["高橋", "花子", "鈴木", "一郎"]),
        ("cp1250", ["Wiśniewski", "Michał", "Černý", "Přemysl"]),
        ("cp1251", ["Иванов", "Ольга"]),
        ("cp1253", ["Παπαδόπουλος", "Γιώργος"]),
        ("cp949", ["김민수", "이서연"]),
        ("mac-roman", ["Hélène", "Müller", "François"]),
    ],
)
def test_a_few_foreign_names_in_an_english_list_are_read_and_shown(encoding, names):
    with opened(saved([*ENGLISH, *names], encoding)) as source:
        assert [row.cells[1] for row in source.rows()][200:] == names
        (warning,) = source.warnings
    assert f"guessed to be {encoding}" in warning
    assert f"{names[0]!r} on line 202" in warning


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        *(("cp932", name) for name in ("髙橋", "佐藤")),
        *(("cp1250", name) for name in ("Dvořák", "Łukasz", "Petrović")),
        *(("gbk", "王伟"), ("cp950", "陳大文"), ("cp1251", "Ян"), ("cp1254", "Y\u0131lmaz")),
    ],
)
def test_one_foreign_name_is_read_or_stops_with_its_line(encoding, name):
    data = saved(["Smith", name], encoding)
    try:
        outcome = names_in(data)[1]
    except UsageError as error:
        outcome = str(error)
    assert outcome == name or ("ambiguous: line 3" in outcome and "--encoding" in outcome)
    assert names_in(data, encoding=encoding)[1] == name


def test_spanish_names_from_a_mac_are_read_or_stop():
    names = ["José", "García", "Pérez", "López", "Martínez", "Sánchez", "Gómez", "Núñez"] * 5
    assert names_in(saved(names, "mac-roman").replace(b"\r\n", b"\r")) == names
    with pytest.raises(UsageError, match=r"ambiguous.*in mac-roman"):
        rows(saved(names, "mac-roman"))


def test_a_guess_that_no_detector_could_make_is_shown():
    with opened(saved(["Barański"], "cp1250")) as source:
        assert "cp1252, which reads 'Barañski' on line 2" in source.warnings[0]


def test_a_doubtful_guess_shows_each_reading():
    with pytest.raises(UsageError, match=r"line 2 has 'Forlě' in cp1250 or 'Forlì' in cp1252.*--encoding"):
        rows(saved(["Forlì", "Borzomì"], "cp1252"))


@pytest.mark.parametrize(
    ("data", "utf8", "other"),
    [
        (saved(["Jürgen", "Zoë"], "utf-8") + "a,René\r\n".encode("cp1252"), 2, 4),
        (saved(["Jürgen"], "utf-8-sig") + "a,René\r\n".encode("cp1252"), 2, 3),
        (saved(["佐藤"], "utf-8") + "a,René".encode("cp1252"), 2, 3),
        (saved([f"René {n}" for n in range(1500)], "cp1252") + "a,Jürgen\r\n".encode(), 1502, 2),
        (saved([f"Zoë {n}" for n in range(1500)], "utf-8") + "a,René\r\n".encode("cp1252"), 2, 1502),
    ],
    ids=range(5),
)
def test_two_files_joined_in_different_encodings_stop(data, utf8, other):
    with pytest.raises(UsageError, match=f"mixes two encodings: line {utf8} .* is UTF-8, and line {other} "):
        rows(data)


@pytest.mark.parametrize(
    ("given", "actual", "name"),
    [
        ("shift_jis", "cp932", "髙橋"),
        ("gb2312", "gb18030", "朱镕基"),
        ("euc-kr", "cp949", "똠방"),
        ("latin-1", "cp1252", "O\u2019Brien €"),
    ],
)
def test_a_standards_name_reads_what_windows_saves_under_it(given, actual, name):
    with opened(saved([name], actual), encoding=given) as source:
        assert [row.cells[1] for row in source.rows()] == [name]
        assert f"read as {actual}" in source.warnings[0]


def test_a_wrong_encoding_is_refused_with_the_line():
    with pytest.raises(UsageError, match=r"Line 202 of file\.csv is not utf-8"):
        rows(saved([*ENGLISH, "René"], "cp1252"), encoding="utf-8")


def test_the_guess_is_shown_for_json_lines_and_through_a_query(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO('{"name": "René"}\n'.encode("cp1252"))))
    with opened("-", query="FROM source") as source:
        assert "cp1252, which reads 'René' on line 1" in source.warnings[0]


@pytest.mark.parametrize("content", ["", "\ufeff\n\n", "[]"])
def test_json_without_records_says_so(content):
    Path("none.jsonl").write_text(content, encoding="utf-8")
    with opened("none.jsonl") as source:
        assert list(source.rows()) == []
        assert "no records in none.jsonl" in source.warnings[0]
