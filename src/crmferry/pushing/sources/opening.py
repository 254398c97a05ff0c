"""From the options of a push to its source. Each kind's libraries are imported only when it is used."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from crmferry.errors import UsageError, nearest
from crmferry.files import scratch_folder
from crmferry.options.push import PushOptions
from crmferry.pushing.sources import delimited, records
from crmferry.pushing.sources.base import Source
from crmferry.pushing.sources.decoding import TextFile
from crmferry.pushing.sources.headers import Known
from crmferry.pushing.sources.kinds import SourceKind, check_options, kind_of_file, kind_of_object
from crmferry.pushing.sources.limits import check_size


@contextlib.contextmanager
def open_source(options: PushOptions, known: Known) -> Iterator[Source]:
    """`known` says whether a text names an expected column."""
    with scratch_folder() as scratch:
        source = _open(options, functools.cache(known), scratch)
        if not source.headers:
            source = replace(
                source, warnings=[f"There are no records in {source.name}, so there is nothing to push."]
            )
        yield replace(source, rows=lambda: islice(source.rows(), options.limit))


def _open(options: PushOptions, known: Known, scratch: Path) -> Source:
    limit = None if options.query else options.limit  # a query sees every row, and the limit is on its result
    if kind := kind_of_object(options.source):
        name, path = "", scratch
    else:
        name, path, kind = _locate(os.fsdecode(options.source), scratch)
    check_options(options, kind)

    def rows() -> Source:
        if kind in (SourceKind.FRAME, SourceKind.DICTS):
            return _from_python(options.source, kind, scratch, limit)
        return _from_file(name, path, kind, options, known, scratch, limit)

    if not options.query:
        return rows()
    parameters = options.parameter or ()
    if kind is SourceKind.POSTGRES:
        from crmferry.pushing.sources import postgres

        return postgres.read(options.source, options.query, parameters, scratch, options.limit)
    from crmferry.pushing.sources.query import Query

    query = Query(options.query, parameters, scratch, options.limit)
    if kind is SourceKind.DUCKDB:
        return query.on_database(name, path)
    if kind is SourceKind.PARQUET:
        return query.on_parquet(rows(), path)
    return query.on_rows(rows(), kind in (SourceKind.DELIMITED, SourceKind.WORKBOOK), options.decimal)


def _from_python(given: Any, kind: SourceKind, scratch: Path, limit: int | None) -> Source:
    if kind is SourceKind.DICTS:
        return records.read_dicts("the records", enumerate(given, 1), scratch, limit)
    from crmferry.pushing.sources import arrow

    try:
        return arrow.read_stream("the data frame", given, scratch / "frame.arrows", limit)
    except (UsageError, ValueError, OverflowError):
        if not hasattr(given, "itertuples"):
            raise
    # A pandas column can mix types, which Arrow cannot.
    frame = given.reset_index() if any(given.index.names) else given
    rows = enumerate(frame.itertuples(index=False, name=None), 1)
    return records.read_tuples("the data frame", frame.columns, islice(rows, limit), scratch)


def _from_file(
    name: str,
    path: Path,
    kind: SourceKind,
    options: PushOptions,
    known: Known,
    scratch: Path,
    limit: int | None,
) -> Source:
    if kind is SourceKind.PARQUET:
        from crmferry.pushing.sources import arrow

        return arrow.read_parquet(name, path)
    if kind is SourceKind.WORKBOOK:
        from crmferry.pushing.sources import workbooks

        return workbooks.read(name, path, known, options.sheet, options.hidden_rows)
    file = TextFile.at(name, path, options.encoding)
    return records.read_json(file, scratch, limit) if kind is SourceKind.JSON else delimited.read(file, known)


def _locate(given: str, scratch: Path) -> tuple[str, Path, SourceKind]:
    """A private copy, so that every pass sees the same rows even if the file is saved again meanwhile."""
    name, path = "standard input" if given == "-" else given, Path(given).expanduser()
    if "password=" in given.lower():
        raise UsageError("Give a Postgres database as a URL, such as postgresql://user@host/database.")
    copy = scratch / f"source{path.suffix}"
    try:
        if given == "-":
            if sys.stdin is None or sys.stdin.isatty():
                raise UsageError("Nothing is piped to standard input. Pipe the rows in, or name a file.")
            _copy(name, sys.stdin.buffer, copy)
        elif path.is_file() and kind_of_file(name, path) is SourceKind.DUCKDB:
            return name, path, SourceKind.DUCKDB
        else:
            check_size(name, path.stat().st_size)
            with path.open("rb") as stream:
                _copy(name, stream, copy)
    except FileNotFoundError:
        others = [each.name for each in path.parent.glob("*") if each.suffix == path.suffix]
        hint = nearest(path.name, others) if others else "Check its name and folder."
        raise UsageError(f"There is no file {name}. {hint}") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot read {name}: {cause}. Mend that, or name another file.") from error
    return name, copy, kind_of_file(name, copy)


def _copy(name: str, stream: BinaryIO, path: Path) -> None:
    with path.open("wb") as copy:
        while block := stream.read(2**20):
            copy.write(block)
            check_size(name, copy.tell())
