"""What kind of source the user gave, and which options go with it."""

import re
from collections.abc import Iterable, Mapping
from enum import Enum
from os import PathLike
from pathlib import Path

from crmferry.errors import UsageError
from crmferry.options.common import flag_of
from crmferry.options.push import PushOptions


class SourceKind(Enum):
    DELIMITED = "delimited text"
    JSON = "JSON Lines"
    WORKBOOK = "a workbook"
    PARQUET = "a Parquet file"
    DUCKDB = "a DuckDB database"
    POSTGRES = "a Postgres database"
    FRAME = "a data frame"
    DICTS = "an iterable of dicts"


_ONLY_FOR = {
    "sheet": ("workbooks", {SourceKind.WORKBOOK}),
    "hidden_rows": ("workbooks", {SourceKind.WORKBOOK}),
    "encoding": ("text files", {SourceKind.DELIMITED, SourceKind.JSON}),
}
# By content and not by ending, since standard input has none and many an ".xls" download is text.
_SIGNATURES = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": SourceKind.WORKBOOK,
    rb"PAR1[\x00-\x1f]": SourceKind.PARQUET,
    rb".{8}DUCK..\x00\x00": SourceKind.DUCKDB,
    rb"[\xef\xbb\xbf\xff\xfe\x00\s]*(\[[\x00\s]*)?\{[\x00\s]*[\"}]": SourceKind.JSON,
}
_UNREADABLE = {
    rb"\x1f\x8b|BZh\d1AY|\x28\xb5\x2f\xfd|\xfd7zXZ": "is compressed. Unpack it first",
    rb"SQLite format 3": "is a SQLite database. Export the rows as CSV",
    rb"%PDF-": "is a PDF. Download the report as .xlsx or CSV instead",
}
# Salesforce and many other programs give such a file the ending .xls, since Excel opens it.
_MARKUP = re.compile(
    rb"[\xef\xbb\xbf\xff\xfe\s]*(MIME-Version:|<[?!]|<(html|head|body|meta|style|table|div)\b"
    rb"|<[\w:]+(\s[^>]*=\"|>[^,;\t]*</))",
    re.IGNORECASE,
)


def kind_of_object(source: object) -> SourceKind | None:
    """None for a file."""
    if isinstance(source, str) and (url := re.match(r"([a-zA-Z][\w+]+)://", source)):
        if url[1].lower() in ("postgres", "postgresql"):
            return SourceKind.POSTGRES
        raise UsageError(f"Cannot read from a {url[1]}:// URL. Give a file, or a postgresql:// URL.")
    if isinstance(source, str | PathLike):
        return None
    if hasattr(source, "__arrow_c_stream__"):
        return SourceKind.FRAME
    if isinstance(source, Iterable) and not isinstance(source, Mapping | bytes):
        return SourceKind.DICTS
    raise UsageError(
        f"Cannot push a {type(source).__name__}. Give a file's path, a data frame or a list of dicts."
    )


def kind_of_file(name: str, path: Path) -> SourceKind:
    with path.open("rb") as stream:
        start = stream.read(1024)
    for signature, problem in _UNREADABLE.items():
        if re.match(signature, start):
            raise UsageError(f"{name} {problem}.")
    if _MARKUP.match(start.replace(b"\0", b"")):  # which may be in UTF-16
        raise UsageError(
            f"{name} is a web page (HTML) or XML, whatever its name says. "
            "Open it in a spreadsheet, and save it as .xlsx or CSV."
        )
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return kind
    return SourceKind.JSON if path.suffix.lower() in (".jsonl", ".ndjson", ".json") else SourceKind.DELIMITED


def check_options(options: PushOptions, kind: SourceKind) -> None:
    for option, (meant_for, kinds) in _ONLY_FOR.items():
        if getattr(options, option) is not None and kind not in kinds:
            raise UsageError(
                f"{flag_of(option)} is for {meant_for}, and the source is {kind.value}. Leave it out."
            )
    if kind in (SourceKind.DUCKDB, SourceKind.POSTGRES) and not options.query:
        raise UsageError(
            f'The source is {kind.value}. Say which rows to push, as in --query "SELECT email, score FROM scores".'
        )
