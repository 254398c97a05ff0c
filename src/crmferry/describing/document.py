"""A document, as both Word and Markdown can show it, and its Markdown."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

from crmferry.secrecy import printable

# An underscore inside a word means nothing in Markdown, and most names have some.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Heading:
    text: str
    level: int
    """0 for the title."""


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Grid:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


Block = Heading | Paragraph | Grid


def write(stream: BinaryIO, blocks: Iterable[Block]) -> None:
    stream.write(("\n\n".join(map(_block, blocks)) + "\n").encode())


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * (level + 1)} {_plain(text)}"
        case Paragraph(text):
            return _plain(text)
        case Grid(headers, rows):
            lines = [map(_plain, headers), ("---" for _ in headers), *(map(_plain, row) for row in rows)]
            return "\n".join(map(_row, lines))


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))
