"""HubSpot's spellings of time. Inside the sandbox an instant is epoch milliseconds."""

import re
from datetime import UTC, datetime, timedelta

HOUR = 3_600_000
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_DIGITS = re.compile(r"-?[0-9]{1,15}")


def iso(ms: int) -> str:
    """ISO 8601 in UTC; like HubSpot, without a fraction when that is zero."""
    moment = _EPOCH + ms * _MILLISECOND
    return moment.isoformat(timespec="milliseconds" if ms % 1000 else "seconds")[:-6] + "Z"


def iso_date(ms: int) -> str:
    return iso(ms)[:10]


def parse_time(text: str) -> int | None:
    """Read epoch milliseconds or ISO 8601; None if the text is neither."""
    if _DIGITS.fullmatch(text):
        return int(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MILLISECOND
