"""What every summary has."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any


@dataclass(kw_only=True)
class Summary:
    api_calls: int = 0
    rate_limited: int = 0
    """How many of the calls got a 429."""
    quota_left: int | None = None
    started: datetime | None = None
    """By HubSpot's clock."""
    seconds: float = 0.0
    warnings: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """As plain dicts, lists, texts and numbers, just as `--json` prints it."""
        import msgspec

        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain

    @property
    def needs_attention(self) -> bool:
        """Whether the run finished with something to look at, for which the command exits 3."""
        return False

    @property
    def took_stdout(self) -> bool:
        """Whether the run wrote its data to standard output, which the summary must then stay out of."""
        return False
