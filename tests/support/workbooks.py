"""The same sheets in every workbook format.

No Python library writes .xlsb, so its records are put together here, as [MS-XLSB] describes them.
LibreOffice made the .xls and .ods files in `SAVED`. To make them again: `python -m tests.support.workbooks`.
"""

import struct
import subprocess
import tempfile
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import xlsxwriter

SAVED = Path(__file__).parents[1] / "push" / "workbooks"
ERRORS = {"#N/A": ("=NA()", 0x2A), "#DIV/0!": ("=1/0", 0x07)}


@dataclass
class Page:
    name: str
    cells: dict
    """By row and column, from 0: a value, or a number and its format."""
    hidden_rows: tuple = ()
    merged: list = field(default_factory=list)
    """Top, left, bottom and right."""
    hidden: bool = False


def page(name, lines, top=0, left=0, more=None, **looks):
    cells = {
        (row, column): value
        for row, line in enumerate(lines, top)
        for column, value in enumerate(line, left)
        if value is not None
    }
    return Page(name, cells | (more or {}), **looks)


DAY, CLOCK = "yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"
BOOKS = {
    "looks": [
        page("Old", [["email", "name"], ["old@example.com", "Old"]], hidden=True),
        page(
            "People",
            [
                ["name", "zip", "amount", "city", "other"],
                ["Zoë  佐藤", (2110, "00000"), (5.5, "#,##0.00 [$€-407]"), "Oslo", (0.15, "0%")],
                ["Hidden", (12345, "00000"), (500000, '"¥"#,##0'), None, (46085, DAY)],
                ["two\nlines", (600001, "000-0000"), (-3, '"$"#,##0.00_);\\("$"#,##0.00\\)'), "#N/A", True],
                ["#DIV/0!", 123, (7, '#,##0 "USD"'), None, (46085.75, CLOCK)],
                ["Clock", "00123", (1234.5, "#,##0.00"), (0.5, "hh:mm"), (1.25, "[h]:mm:ss")],
            ],
            top=1,
            left=1,
            hidden_rows=(3,),
            merged=[(2, 4, 3, 4)],
        ),
    ],
    "stray": [
        page(
            "People",
            [["name", "zip", None, "city"], ["A", (1, "000"), "x", "Oslo"], ["B", None, "y"], ["C", 3, "z"]],
            left=2,
            more={(65_535, 255): "stray"},
            hidden_rows=(3,),
            merged=[(1, 5, 2, 5)],
        )
    ],
}


def workbook(name, ending):
    if ending in ("xls", "ods"):
        return SAVED / f"{name}.{ending}"
    return (write_xlsb if ending == "xlsb" else write_xlsx)(Path(f"{name}.{ending}"), BOOKS[name])


def write_xlsx(path, pages):
    with xlsxwriter.Workbook(path) as book:
        for each in pages:
            sheet = book.add_worksheet(each.name)
            sheet.hide() if each.hidden else sheet.activate()
            for bounds in each.merged:
                sheet.merge_range(*bounds, "")
            for row in each.hidden_rows:
                sheet.set_row(row, options={"hidden": True})
            for place, value in each.cells.items():
                if isinstance(value, tuple):
                    sheet.write(*place, value[0], book.add_format({"num_format": value[1]}))
                elif value in ERRORS:
                    sheet.write_formula(*place, ERRORS[value][0], None, value)
                else:
                    sheet.write(*place, value)
    return path


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def record(kind, *parts):
    content = b"".join(parts)
    return _varint(kind) + _varint(len(content)) + content


def _wide(text):
    return struct.pack("<I", len(text)) + text.encode("utf-16-le")


def _relationships(targets):
    base = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    lines = (
        f'<Relationship Id="rId{number}" Type="{base}/{kind}" Target="{target}"/>'
        for number, (kind, target) in enumerate(targets, 1)
    )
    space = "http://schemas.openxmlformats.org/package/2006/relationships"
    return f'<Relationships xmlns="{space}">{"".join(lines)}</Relationships>'


def _xlsb_cell(column, value, codes, texts):
    value, code = value if isinstance(value, tuple) else (value, None)
    start = struct.pack("<II", column, codes.setdefault(code, len(codes)))
    if isinstance(value, bytes):
        return value
    if isinstance(value, bool):
        return record(4, start, bytes([value]))
    if value == "#N/A":  # the result of a formula, and below a plain error
        return record(11, start, b"\x2a", struct.pack("<HI", 0, 2), b"\x1c\x2a", bytes(4))
    if value in ERRORS:
        return record(3, start, bytes([ERRORS[value][1]]))
    if isinstance(value, str):
        return record(7, start, struct.pack("<I", texts.setdefault(value, len(texts))))
    if isinstance(value, int):
        return record(2, start, struct.pack("<i", value << 2 | 2))
    return record(5, start, struct.pack("<d", value))


def _xlsb_sheet(sheet, codes, texts):
    rows, columns = zip(*sheet.cells, strict=True)
    parts = [record(129), record(148, struct.pack("<4I", min(rows), max(rows), min(columns), max(columns)))]
    parts.append(record(145))
    previous = None
    for (row, column), value in sorted(sheet.cells.items()):
        if row != previous:
            parts.append(
                record(0, struct.pack("<IIHBBBI", row, 0, 300, 0, 16 * (row in sheet.hidden_rows), 0, 0))
            )
        parts.append(_xlsb_cell(column, value, codes, texts))
        previous = row
    parts.append(record(146))
    if sheet.merged:
        ranges = (struct.pack("<4I", top, bottom, left, right) for top, left, bottom, right in sheet.merged)
        parts += [record(177, struct.pack("<I", len(sheet.merged))), *(record(176, each) for each in ranges)]
        parts.append(record(178))
    return b"".join([*parts, record(130)])


def _xlsb_styles(codes):
    def style(parent, format_id):
        return record(47, struct.pack("<5H4BH", parent, format_id, 0, 0, 0, 0, 0, 16, 16, 1))

    own = [(163 + index, code) for code, index in codes.items() if code]
    return b"".join(
        [
            *(record(278), record(615, struct.pack("<I", len(own)))),
            *(record(44, struct.pack("<H", id_), _wide(code)) for id_, code in own),
            *(record(616), record(626, struct.pack("<I", 1)), style(0xFFFF, 0), record(627)),
            *(record(617, struct.pack("<I", len(codes))), style(0, 0), *(style(0, id_) for id_, _ in own)),
            *(record(618), record(279)),
        ]
    )


def write_xlsb(path, pages):
    codes, texts = {None: 0}, {}
    sheets = {f"worksheets/sheet{n}.bin": _xlsb_sheet(each, codes, texts) for n, each in enumerate(pages, 1)}
    listed = (
        record(156, struct.pack("<II", each.hidden, n), _wide(f"rId{n}"), _wide(each.name))
        for n, each in enumerate(pages, 1)
    )
    shared = (record(19, b"\0", _wide(text)) for text in texts)
    parts = {
        "[Content_Types].xml": (
            '<Types xmlns="http://schemas.openxmlformats.org/package/2006/content-types">'
            '<Default Extension="bin" ContentType="application/vnd.ms-excel.sheet.binary.macroEnabled.main"/>'
            '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
            "</Types>"
        ),
        "_rels/.rels": _relationships([("officeDocument", "xl/workbook.bin")]),
        "xl/_rels/workbook.bin.rels": _relationships(
            [
                *(("worksheet", name) for name in sheets),
                ("styles", "styles.bin"),
                ("sharedStrings", "sharedStrings.bin"),
            ]
        ),
        "xl/workbook.bin": b"".join(
            [record(131), record(153, bytes(12)), record(143), *listed, record(144), record(132)]
        ),
        "xl/styles.bin": _xlsb_styles(codes),
        "xl/sharedStrings.bin": b"".join(
            [record(159, struct.pack("<II", *[len(texts)] * 2)), *shared, record(160)]
        ),
        **{f"xl/{name}": data for name, data in sheets.items()},
    }
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in parts.items():
            archive.writestr(name, data)
    return path


def save_with_libreoffice(paths, ending, folder):
    with tempfile.TemporaryDirectory() as profile:
        command = ["soffice", f"-env:UserInstallation={Path(profile).as_uri()}", "--headless"]
        subprocess.run([*command, "--convert-to", ending, "--outdir", folder, *paths], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        made = [write_xlsx(Path(scratch, f"{name}.xlsx"), pages) for name, pages in BOOKS.items()]
        for each in ("xls", "ods"):
            save_with_libreoffice(made, each, SAVED)
