"""A file's bytes as lines of text."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import chardet

from crmferry.errors import UsageError
from crmferry.pushing.sources.limits import LONGEST_LINE

_SAMPLE_BYTES = 32 * 2**20


@dataclass(frozen=True)
class TextFile:
    name: str
    path: Path
    encoding: str

    @classmethod
    def at(cls, name: str, path: Path, encoding: str | None) -> Self:
        if encoding is None:
            with path.open("rb") as stream:
                # The extra byte tells chardet that the sample may end within a character.
                encoding = chardet.detect(stream.read(_SAMPLE_BYTES + 1), max_bytes=_SAMPLE_BYTES)["encoding"]
        if encoding is None:
            raise UsageError(
                f"{name} is not text, a workbook or Parquet. Save it as CSV or .xlsx; "
                "if it is text, give its --encoding."
            )
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except (LookupError, ValueError):
            raise UsageError(
                f"--encoding cannot use {encoding!r}. Give one such as utf-8, utf-16, cp1252 or shift_jis."
            ) from None
        return cls(name, path, encoding)

    def lines(self) -> Iterator[str]:
        """Each with its line ending."""
        with self.path.open(encoding=self.encoding, newline="") as stream:
            try:
                line = stream.readline(LONGEST_LINE).removeprefix("\ufeff")
                while line:
                    if len(line) >= LONGEST_LINE - 1:
                        raise UsageError(
                            f"{self.name} has a line of more than {LONGEST_LINE:,} characters. "
                            "Save it with one record on each line."
                        )
                    yield line
                    line = stream.readline(LONGEST_LINE)
            except UnicodeError:
                raise UsageError(
                    f"{self.name} is not all {self.encoding} text. Give its --encoding, such as utf-8 or cp1252."
                ) from None
