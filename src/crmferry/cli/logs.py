"""Log lines on standard error: plain, or as JSON for a collector."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from datetime import UTC, datetime

import msgspec

from crmferry.secrecy import printable, redacted


def json_line(value: object) -> str:
    return msgspec.json.encode(_redacted(msgspec.to_builtins(value))).decode()


def _redacted(value: object) -> object:
    if isinstance(value, dict):
        return {_redacted(name): _redacted(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_redacted(each) for each in value]
    return redacted(value) if isinstance(value, str) else value


def log_json(level: str, message: str, **fields: object) -> None:
    line = {"time": datetime.now(UTC), "level": level, "message": message, **fields}
    print(json_line(line), file=sys.stderr, flush=True)


class _LogLines(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def emit(self, record: logging.LogRecord) -> None:
        if self._as_json:
            log_json(record.levelname.lower(), record.getMessage(), **getattr(record, "fields", {}))
            return
        level = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # Standard error is looked up each time, since a progress display takes it over while it runs.
        print(level + printable(record.getMessage()), file=sys.stderr, flush=True)


@contextlib.contextmanager
def logging_to_stderr(level: int, *, as_json: bool) -> Iterator[None]:
    logger, handler = logging.getLogger("crmferry"), _LogLines(as_json)
    logger.setLevel(level)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
