"""A document as Markdown."""

import re
from collections.abc import Iterable
from typing import BinaryIO

from crmferry.describing.document import Block, Grid, Heading, Paragraph
from crmferry.secrecy import printable

# An underscore inside a word means nothing in Markdown, and most names have some.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * (level + 1)} {_plain(text)}"
        case Paragraph(text):
            return _plain(text)
        case Grid(headers, rows):
            lines = [map(_plain, headers), ("---" for _ in headers), *(map(_plain, row) for row in rows)]
            return "\n".join(map(_row, lines))


def write(stream: BinaryIO, blocks: Iterable[Block]) -> None:
    stream.write(("\n\n".join(map(_block, blocks)) + "\n").encode())
