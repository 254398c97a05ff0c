"""A file's bytes as text."""

import codecs
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Self

from crmferry.errors import UsageError
from crmferry.pushing.sources import encodings
from crmferry.pushing.sources.limits import LONGEST_LINE

# People know the standard's name, and Windows saves a larger set under it. Browsers read these in the same way.
_SUPERSETS = {
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "iso8859-11": "cp874",
    "tis-620": "cp874",
    "shift_jis": "cp932",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "euc_kr": "cp949",
    "big5": "cp950",
}
_BLOCK = 2**16
_EXAMPLES = 4


@dataclass(frozen=True)
class TextFile:
    name: str
    path: Path
    encoding: str
    warnings: Sequence[str] = ()

    @classmethod
    def at(cls, name: str, path: Path, given: str | None) -> Self:
        if given is None:
            encoding = encodings.guess(name, path)
            if encoding.startswith("utf"):
                return cls(name, path, encoding)
            guessed = (
                f"The encoding of {name} was guessed to be {encoding}, which reads {_examples(path, encoding)}. "
                "If that is wrong, give --encoding."
            )
            return cls(name, path, encoding, [guessed])
        try:
            io.TextIOWrapper(io.BytesIO(), given)
        except (LookupError, ValueError):
            raise UsageError(
                f"--encoding cannot use {given!r}. Give one such as utf-8, utf-16, cp1252 or cp932."
            ) from None
        named = codecs.lookup(given).name
        if named not in _SUPERSETS:
            return cls(name, path, named)
        encoding = _SUPERSETS[named]
        return cls(
            name, path, encoding, [f"{name} was read as {encoding}, which is Windows' form of {given}."]
        )

    def blocks(self) -> Iterator[str]:
        """Many whole lines at a time."""
        with self.path.open(encoding=self.encoding, newline="") as stream:
            try:
                block = stream.read(_BLOCK).removeprefix("\ufeff")
                while block:
                    rest = stream.readline(LONGEST_LINE)
                    if len(rest) >= LONGEST_LINE:
                        raise UsageError(
                            f"{self.name} has a line of more than {LONGEST_LINE:,} characters. "
                            "Save it with one record on each line."
                        )
                    yield block + rest
                    block = stream.read(_BLOCK)
            except UnicodeError:
                raise self._undecodable() from None

    def lines(self) -> Iterator[str]:
        return chain.from_iterable(map(lines_of, self.blocks()))

    def _undecodable(self) -> UsageError:
        if self.encoding.startswith("utf-8") and (mixture := encodings.mixed(self.name, self.path)):
            return mixture
        return UsageError(
            f"Line {self._first_bad_line()} of {self.name} is not {self.encoding} text. "
            "Give its --encoding, such as utf-8, cp1252 or cp932, or save it as CSV UTF-8."
        )

    def _first_bad_line(self) -> int:
        decoder, line = codecs.getincrementaldecoder(self.encoding)(), 1
        with self.path.open("rb") as stream:
            try:
                while piece := stream.readline(_BLOCK):
                    line += decoder.decode(piece).count("\n")
            except UnicodeError:
                pass
        return line


def lines_of(text: str) -> Iterator[str]:
    """Each with its line ending."""
    return io.StringIO(text, newline="")


def _examples(path: Path, encoding: str) -> str:
    """A few cells, each with a character that those before it lack, since any one may be the misread one."""
    seen: set[str] = set()
    shown = []
    for line, cell in islice(encodings.unusual_cells(path), 1000):
        text = cell.decode(encoding, "replace").strip(" ")
        if new := [at for at, each in enumerate(text) if not each.isascii() and each not in seen]:
            excerpt = text[max(new[0] - 20, 0) : new[0] + 20]
            seen.update(excerpt)
            shown.append(f"{excerpt!r} on line {line}")
            if len(shown) == _EXAMPLES:
                break
    return ", ".join(shown)
