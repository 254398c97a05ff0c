"""A document as a Word file."""

import html
import re
from collections.abc import Iterable
from typing import BinaryIO

import docx
from docx.document import Document
from docx.enum.section import WD_ORIENT
from docx.oxml import OxmlElement, parse_xml
from docx.oxml.ns import nsdecls, qn
from docx.shared import Cm, Emu, Pt

from crmferry.describing.document import Block, Grid, Heading, Paragraph
from crmferry.secrecy import printable

_PAGE, _MARGIN = (Cm(29.7), Cm(21)), Cm(1.8)


def _plain(text: str) -> str:
    return re.sub("[\ufffe\uffff]", " ", printable(text))  # XML cannot hold these two either


def write(stream: BinaryIO, blocks: Iterable[Block]) -> None:
    document = docx.Document()
    document.core_properties.author = "crmferry"
    document.core_properties.comments = ""
    page = document.sections[0]
    page.orientation, (page.page_width, page.page_height) = WD_ORIENT.LANDSCAPE, _PAGE
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = _MARGIN
    number = OxmlElement("w:fldSimple", {qn("w:instr"): "PAGE"})
    page.footer.paragraphs[0]._p.append(number)
    font = document.styles["Normal"].font
    font.name, font.size = "Calibri", Pt(9)
    for block in blocks:
        match block:
            case Heading(text, level):
                document.add_heading(_plain(text), level)
            case Paragraph(text):
                document.add_paragraph(_plain(text))
            case Grid():
                _add_grid(document, block)
    document.save(stream)


def _add_grid(document: Document, grid: Grid) -> None:
    rows = [grid.headers, *grid.rows]
    table = document.add_table(0, len(grid.headers), "Light List Accent 1")
    table.autofit = False
    # Each column gets room in proportion to its longest text, within reason.
    needs = [min(max(map(len, column)), 45) + 4 for column in zip(*rows, strict=True)]
    widths = [Emu((_PAGE[0] - 2 * _MARGIN) * need // sum(needs)) for need in needs]
    for column, width in zip(table.columns, widths, strict=True):
        column.width = width
    # The rows are written as XML, since python-docx is slow to add them cell by cell.
    markup = "".join(f"<w:tr>{''.join(map(_cell, cells, widths))}</w:tr>" for cells in rows)
    table._tbl.extend(parse_xml(f"<w:tbl {nsdecls('w')}>{markup}</w:tbl>"))
    table.rows[0]._tr.get_or_add_trPr().append(OxmlElement("w:tblHeader"))  # repeat it on every page
    document.add_paragraph()


def _cell(text: str, width: Emu) -> str:
    lines = (f'<w:t xml:space="preserve">{html.escape(line)}</w:t>' for line in _plain(text).split("\n"))
    size = f'<w:tcPr><w:tcW w:type="dxa" w:w="{width.twips}"/></w:tcPr>'
    return f"<w:tc>{size}<w:p><w:r>{'<w:br/>'.join(lines)}</w:r></w:p></w:tc>"
