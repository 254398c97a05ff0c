"""CSV, TSV and their like."""

import contextlib
import csv
import re
from collections.abc import Iterator
from itertools import dropwhile, islice

from crmferry.errors import UsageError
from crmferry.pushing.cell import Cell
from crmferry.pushing.sources.base import (
    ASCII_PADDING,
    HEADER_WITHIN_ROWS,
    LONGEST_CELL,
    Source,
    SourceRow,
    check_width,
    from_text,
)
from crmferry.pushing.sources.decoding import TextFile, lines_of
from crmferry.pushing.sources.grid import Known, find_header, table_in
from crmferry.spreadsheets import unguarded

_DELIMITERS = ",;\t|"
_DECLARATION = re.compile(r'"?sep=([^"\r\n])"?[,;\t ]*\s*', re.IGNORECASE)
_EMPTY = f"{_DELIMITERS} \r\n"
_LINE = re.compile(r"[^\r\n]+")
_FENCE = re.compile(r"```\w*\s*")  # around a table that was copied from a chat or a wiki
_KEPT_AS_TEXT = re.compile(r'="([^"]*)"')  # how reports stop Excel from dropping leading zeros


def read(file: TextFile, known: Known) -> Source:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
    blocks = (block for block in file.blocks() if block.strip(_EMPTY))
    lines = (line for block in blocks for line in _LINE.findall(block) if line.strip(_EMPTY))
    top = list(islice(lines, HEADER_WITHIN_ROWS))
    declared = _DECLARATION.fullmatch(top[0]) if top else None
    delimiter = declared[1] if declared else max(_DELIMITERS, key=lambda each: _fit(file, top, each, known))

    def grid() -> Iterator[SourceRow]:
        rows = _grid(file, delimiter)
        return islice(dropwhile(lambda row: not row.cells, rows), 1, None) if declared else rows

    return table_in(file.name, grid, known, file.warnings)


def _fit(file: TextFile, top: list[str], delimiter: str, known: Known) -> tuple[int, int]:
    rows: list[SourceRow] = []
    with contextlib.suppress(csv.Error):  # under the right delimiter, it is met again and explained
        for texts in csv.reader(top, delimiter=delimiter, skipinitialspace=True):
            if not rows:
                check_width(file.name, len(texts))
            rows.append(SourceRow(0, list(map(_cell, texts))))
    header = find_header(rows, known)
    return (header.matches, len(header.row.cells)) if header else (0, 0)


def _cell(text: str) -> Cell:
    kept = _KEPT_AS_TEXT.fullmatch(text.strip())
    return from_text(kept[1] if kept else unguarded(text.lstrip()))


def _grid(file: TextFile, delimiter: str) -> Iterator[SourceRow]:
    """A run of empty rows comes as one."""
    # A sheet whose rows were cleared and not deleted is saved with all of them, up to a million.
    empty_rows = re.compile(rf"\n([ \t\r\n{re.escape(delimiter)}]{{64,}}\n)")
    line, number, skipped, gap = "", 1, 0, False

    def lines() -> Iterator[str]:
        nonlocal line, skipped
        for block in file.blocks():
            for part, is_empty in _parts(block, empty_rows):
                if is_empty and number == reader.line_num + skipped + 1:  # and so not within a quoted cell
                    skipped += part.count("\n") + part.count("\r") - part.count("\r\n") - 1
                    part = "\n"
                for line in lines_of(part):  # noqa: UP028
                    yield line

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=delimiter != " ", strict=True)
    while True:
        number = reader.line_num + skipped + 1
        try:
            texts = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            mended = _loosely_quoted(line, delimiter) if reader.line_num + skipped == number else None
            if mended is None:
                raise _unreadable(file.name, number, error) from None
            texts = mended
        if not any(texts):
            if not gap:
                yield SourceRow(number, [])
            gap = True
            continue
        gap = False
        if len(texts) == 1 and _FENCE.fullmatch(line):
            continue
        # Nearly every cell needs only trimming, and there can be tens of millions.
        cells: list[Cell] = [
            (text.strip(ASCII_PADDING) if text[0] not in " \t#'=" and text.isascii() else _cell(text)) or None
            if text
            else None
            for text in texts
        ]
        yield SourceRow(number, cells)


def _parts(block: str, empty_rows: re.Pattern[str]) -> Iterator[tuple[str, bool]]:
    start = 0
    for run in empty_rows.finditer(block):
        yield block[start : run.start(1)], False
        yield run[1], True
        start = run.end()
    yield block[start:], False


def _loosely_quoted(line: str, delimiter: str) -> list[str] | None:
    """The cells of a line with spaces after a closing quote, or with quotes that are only text: `"Best" deal`."""
    line = line.rstrip("\r\n")
    tight = re.sub(rf'"[ \xa0]+(?={re.escape(delimiter)}|$)', '"', line)
    with contextlib.suppress(csv.Error):
        return next(csv.reader([tight], delimiter=delimiter, skipinitialspace=True, strict=True))
    texts = [text.strip() for text in line.split(delimiter)]
    if any(text.count('"') % 2 or len(text) > LONGEST_CELL for text in texts):
        return None
    return [text[1:-1].replace('""', '"') if text[:1] == text[-1:] == '"' else text for text in texts]


def _unreadable(name: str, line: int, error: csv.Error) -> UsageError:
    cause = (
        f"a cell of more than {LONGEST_CELL:,} characters, or a quote that is never closed"
        if "field limit" in str(error)
        else "a quote that is not closed"
    )
    return UsageError(
        f'Line {line} of {name} has {cause}. End the value with ", and write a quote within it as "".'
    )
