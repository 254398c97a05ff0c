"""Whether a run read all of a table. Exit codes, `status`, `sync_status` and `${last_success}` follow from it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, get_args

State = Literal["complete", "partial", "skipped", "unreadable", "failed"]
"""From best to worst.

- `complete`: everything that HubSpot serves was read.
- `partial`: some of it was read, and the rest was not. The command exits 3.
- `skipped`: the key or the account lacks the table, and nothing depends on it.
- `unreadable`: the same, but the copy has the table, which is kept as it was; or HubSpot refused it, and not for
  want of a scope or a plan. The command exits 3.
- `failed`: reading it went wrong. The command exits 1, once the other tables are finished.
"""
_MOST_REASONS = 20


@dataclass(kw_only=True)
class Completeness:
    state: State = "complete"
    reasons: list[str] = field(default_factory=list)
    """What was not read, and why. Only the first twenty are kept."""
    scopes: list[str] = field(default_factory=list)
    """The scopes that would let it be read."""
    never_served: list[str] = field(default_factory=list)
    """The parts that HubSpot is known to give to nobody. The table is complete without them."""
    as_of: datetime | None = None
    """When its oldest part was read, where that can be before this run began."""

    @property
    def needs_attention(self) -> bool:
        return self.state not in ("complete", "skipped")

    @property
    def abandoned(self) -> bool:
        """Whether the run has given up on the table."""
        return self.state not in ("complete", "partial")

    @property
    def reason(self) -> str:
        return " ".join(self.reasons)

    def note(self, state: State, reason: str, scopes: Iterable[str] = ()) -> None:
        """Record something that was not read. The worst state stands."""
        self.state = max(self.state, state, key=get_args(State).index)
        self.scopes = list(dict.fromkeys([*self.scopes, *scopes]))
        if reason not in self.reasons and len(self.reasons) < _MOST_REASONS:
            self.reasons.append(reason)

    def read_at(self, moment: datetime) -> None:
        """Record the age of a part. The oldest stands."""
        self.as_of = min(moment, self.as_of or moment)

    def pass_over(self, part: str) -> None:
        """Name a part that HubSpot never serves."""
        if part not in self.never_served:
            self.never_served.append(part)
