"""Every error that crmferry raises on purpose. Each message says what happened and what to do.

CrmferryError
├── UsageError            a wrong call, setting or input; nothing was written
├── DestinationError      the database or file cannot be opened or written
│   ├── DisconnectedError
│   └── ReaderGoneError
├── DataError             a value cannot be delivered as it was asked for
├── JobCancelledError     the job was cancelled from Python
├── IncompleteError       some tables failed; the others were finished
└── HubSpotError
    ├── AuthenticationError   the credential is wrong or has expired
    ├── RefusedError          HubSpot will not do this, so a retry cannot help
    │   └── ScopeError
    ├── UnavailableError      no usable answer, even after retries
    │   ├── NoAnswerError
    │   └── LostAnswerError
    └── QuotaError            the day's calls are spent, down to the reserve
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from difflib import get_close_matches
from typing import Any, ClassVar

from crmferry.secrecy import redacted


class CrmferryError(Exception):
    """The root of crmferry's errors."""

    exit_code: ClassVar[int] = 1
    api_calls: int = 0
    summary: object | None = None
    """What the run had done by then, where it got far enough to say."""

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))

    def __reduce__(self) -> tuple[object, ...]:
        # Pickle would call the constructor with the message alone, and some take more.
        return _restored, (type(self), *self.args), vars(self)


def _restored(kind: type[CrmferryError], *args: object) -> CrmferryError:
    return kind.__new__(kind, *args)


class UsageError(CrmferryError):
    """A wrong call, setting or input file, or a guard. Nothing was written."""

    exit_code = 2


class DestinationError(CrmferryError):
    """The database or file cannot be opened or written."""


class DisconnectedError(DestinationError):
    """The database's server is out of reach for now."""


class ReaderGoneError(DestinationError):
    """Nothing reads standard output any more, and nothing will."""


class DataError(CrmferryError):
    """A value cannot be delivered as it was asked for."""


class IncompleteError(CrmferryError):
    """Some tables failed. The others were finished, and `summary` describes both."""


class JobCancelledError(CrmferryError):
    """The job was cancelled. A sync or a push goes on from there when it is run again."""


class HubSpotError(CrmferryError):
    """A call to HubSpot failed."""


class AuthenticationError(HubSpotError):
    """The credential is wrong, revoked or expired."""


class RefusedError(HubSpotError):
    """HubSpot understood the call and refused it."""

    def __init__(self, message: str, status: int, body: Mapping[str, Any]) -> None:
        super().__init__(message)
        self.status = status
        self.body = body
        self.scopes: tuple[str, ...] = ()
        """The scopes to add, if any would help."""
        self.withheld = bool(body) and status in (402, 403)
        """Whether HubSpot says that the key or the account lacks what was asked for. Any other refusal is a fault."""


class ScopeError(RefusedError):
    """The credential is not allowed this. It lacks `scopes`, or if those are none, something that no scope gives."""

    def __init__(self, message: str, body: Mapping[str, Any], scopes: Sequence[str]) -> None:
        super().__init__(message, 403, body)
        self.scopes = tuple(scopes)


class UnavailableError(HubSpotError):
    """HubSpot gave no usable answer, even after retries."""


class NoAnswerError(UnavailableError):
    """Every try failed, timed out or gave an answer that makes no sense."""


class LostAnswerError(UnavailableError):
    """A call that must not be repeated got no answer, so it may or may not have been carried out."""


class QuotaError(HubSpotError):
    """The account's daily calls are spent, down to the reserve."""

    exit_code = 75

    def __init__(self, message: str, resets_at: datetime) -> None:
        super().__init__(message)
        self.resets_at = resets_at


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that suggests the valid names closest to a mistyped one."""
    known = sorted(set(choices))
    folded = {name.lower(): name for name in known}
    word = word.lower()[:200]
    close = get_close_matches(word, folded, n=3) or [name for name in folded if word and word in name][:3]
    if close:
        return f"Did you mean {' or '.join(folded[name] for name in close)}?"
    more = f" and {len(known) - 12} more" if len(known) > 12 else ""
    return f"The choices are {', '.join(known[:12])}{more}." if known else "There are none to choose from."
