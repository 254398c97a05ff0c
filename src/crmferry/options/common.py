"""The options that several jobs share."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter

from crmferry.errors import UsageError

if TYPE_CHECKING:
    Names = str | Sequence[str]
    Location = str | PathLike[str]
else:
    # The command line takes plain text, and a list may be given several times.
    Names = list[str]
    Location = str

DEFAULT_DESTINATION = "hubspot.duckdb"
CONNECTION = Parameter(group=Group("Connection", sort_key=8))


def check_range(value: float | None, flag: str, least: int, most: int | None = None) -> None:
    if value is not None and not least <= value <= (value if most is None else most):
        allowed = f"{least} or more" if most is None else f"from {least} to {most}"
        raise UsageError(f"{flag} must be {allowed}, not {value}.")


def check_choice(value: str | None, flag: str, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise UsageError(f"{flag} must be one of {', '.join(choices)}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class ConnectionOptions:
    account: Annotated[int | None, CONNECTION] = None
    """Refuse to run unless the credential belongs to this HubSpot account id."""
    connections: Annotated[int, CONNECTION] = 20
    """Requests in flight."""
    quota_reserve: Annotated[float, CONNECTION] = 20
    """The percentage of the daily quota to leave for other integrations."""

    def __post_init__(self) -> None:
        check_range(self.connections, "--connections", 1, 500)
        check_range(self.quota_reserve, "--quota-reserve", 0, 100)
