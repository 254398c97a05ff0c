"""The account's daily calls, which the user's other integrations need too."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime, time, timedelta, tzinfo

from crmferry.errors import QuotaError
from crmferry.hubspot.limiter import header_number

SMALLEST_DAILY_QUOTA = 250_000
_OVERTAKEN = 2_000


class Quota:
    def __init__(self, reserve_percent: float, now: Callable[[], datetime]) -> None:
        self._reserve_percent = reserve_percent
        self._now = now
        self.zone: tzinfo = UTC
        self.daily: int | None = None
        self.left: int | None = None
        """Unknown until an answer says, which under OAuth none does."""

    @property
    def reserve(self) -> int:
        return round((self.daily or 0) * self._reserve_percent / 100)

    def spend(self) -> None:
        """Count a call that is about to be made, or refuse it."""
        if self.left is None:
            return
        if self.left <= self.reserve:
            raise self.exhausted(
                f"Stopped with {self.left:,} of the account's {self.daily:,} daily calls left, "
                f"to keep {self._reserve_percent:g}% for its other integrations (see --quota-reserve)."
            )
        self.left -= 1

    def learn(self, headers: Mapping[str, str], unanswered: int) -> None:
        """Take HubSpot's count, less our calls that it may not have counted yet."""
        daily = header_number(headers, "x-hubspot-ratelimit-daily")
        left = header_number(headers, "x-hubspot-ratelimit-daily-remaining")
        if daily and left is not None:
            left = max(0, left - unanswered)
            # Answers overtake each other, so a higher count is believed only when it means a new day.
            if self.left is None or left < self.left or left > self.left + _OVERTAKEN:
                self.daily, self.left = daily, left

    def forget(self) -> None:
        """After a long wait, the count is known again only from the next answer."""
        self.left = None

    def exhausted(self, cause: str) -> QuotaError:
        tomorrow = self._now().astimezone(self.zone).date() + timedelta(days=1)
        reset = datetime.combine(tomorrow, time(), self.zone)
        advice = f"Progress is saved. Run it again after {reset.isoformat(' ', 'minutes')}."
        return QuotaError(f"{cause} {advice}", reset)
