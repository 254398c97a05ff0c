"""Dates and times, with one order of day and month for the whole column."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import lru_cache

from crmferry.catalog.values import from_milliseconds
from crmferry.errors import UsageError
from crmferry.pushing.cell import Cell, cell_text
from crmferry.pushing.notation.base import Conventions, Reader
from crmferry.pushing.notation.calendars import DateFormat, take_apart
from crmferry.pushing.notation.refusals import quoted, refusal

_ISO = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:$|[T ][0-9]{2}:)").match
_COMPACT = re.compile(r"(19|20)[0-9]{6}(T[0-9]{4,6}(Z|[-+][0-9]{4})?)?")
_EPOCH_MILLISECONDS = re.compile(r"-?[0-9]{11,13}|-?[0-9]{3,5}00000")
_SERIAL = re.compile(r"[2-6][0-9]{4}([.,][0-9]{1,15})?")  # a spreadsheet's count of days, from 1954 to 2091
_SERIAL_ZERO = datetime.combine(date(1899, 12, 30), time())
_ENDS_OF_TIME = (date.min, date.max)  # they stand for "never", and would overflow in another zone
_SPELLINGS = {"dmy": "DD/MM/YYYY", "mdy": "MM/DD/YYYY"}
_WAY_OUT = "Give --date-format DD/MM/YYYY or --date-format MM/DD/YYYY"
_REMEMBERED = 2**13  # columns repeat their days, and taking one apart is slow


class DateSurvey:
    def __init__(self, header: str, conventions: Conventions, *, with_time: bool) -> None:
        self._header = header
        self._zone = conventions.zone
        self._with_time = with_time
        self._format = DateFormat.parse(conventions.date_format) if conventions.date_format else None
        self._proof: dict[str, str] = {}
        """For each order, a cell that makes sense only in it."""
        self._doubtful: str | None = None
        self._serials = self._dates = 0
        self._typed: date | None = None
        """A real date whose day could have been a month."""
        self._typed_late = False
        """Whether any real date has a day that could not."""
        self._weigh = lru_cache(_REMEMBERED)(self._weigh_text)

    def see(self, cell: Cell) -> None:
        if type(cell) is str and _ISO(cell):
            self._dates += 1
        elif isinstance(cell, date):
            self._dates += 1
            if cell.day > 12:
                self._typed_late = True
            elif cell.day != cell.month:
                self._typed = cell
        elif cell is not None:
            text = cell_text(cell)
            if _SERIAL.fullmatch(text):
                self._serials += 1
            else:
                self._dates += self._weigh(text)

    def _weigh_text(self, text: str) -> bool:
        """Notes what it says about the order, and gives whether it is a date."""
        written = take_apart(text)
        if written is None:
            return False
        readings = {order: moment for order in _SPELLINGS if (moment := written.under(order))}
        if len(readings) == 1:
            self._proof.setdefault(next(iter(readings)), text)
        # No country writes the month first with dots, so 03.04.2026 is in doubt only beside 03.25.2026.
        elif len(set(readings.values())) == 2 and not written.dotted:
            self._doubtful = self._doubtful or text
        return bool(readings)

    def reader(self) -> Reader:
        order = self._format.order if self._format else self._order()
        # Among real dates, a lone number is more likely a slip than a day's serial number.
        reading = _Reading(self._zone, order, self._format, serials=self._serials >= self._dates)
        return reading.moment if self._with_time else reading.day

    def _order(self) -> str:
        column = f"Column {self._header!r}"
        if len(self._proof) == 2:
            first, second = map(quoted, self._proof.values())
            raise UsageError(f"{column} writes dates in two ways, as in {first} and {second}. {_WAY_OUT}.")
        if self._doubtful and not self._proof:
            raise UsageError(
                f"{column} is ambiguous: {quoted(self._doubtful)} could have the day or the month first. {_WAY_OUT}."
            )
        order, text = next(iter(self._proof.items()), ("dmy", None))
        if text and self._typed and not self._typed_late and not self._doubtful:
            # A spreadsheet that expects the other order converts the dates that it can, wrongly, and leaves the rest.
            raise UsageError(
                f"{column} has dates such as {quoted(self._typed)} beside text such as {quoted(text)}, so a "
                "spreadsheet may have swapped their days and months. Import the original with that column as "
                f"text or, if they are right, give --date-format {_SPELLINGS[order]}."
            )
        return order


@dataclass
class _Reading:
    zone: tzinfo
    order: str
    format: DateFormat | None
    serials: bool

    def __post_init__(self) -> None:
        self._from_text = lru_cache(_REMEMBERED)(self._parse)

    def moment(self, cell: Cell) -> datetime:
        moment = self._as_written(cell)
        return (
            moment
            if moment.tzinfo
            else moment.replace(tzinfo=UTC if moment.date() in _ENDS_OF_TIME else self.zone)
        )

    def day(self, cell: Cell) -> date:
        moment = self._as_written(cell)
        if moment.tzinfo is None or moment.time() == time() or moment.date() in _ENDS_OF_TIME:
            return moment.date()
        # HubSpot and many warehouses keep a day as its midnight in UTC.
        universal = moment.astimezone(UTC)
        return (universal if universal.time() == time() else moment.astimezone(self.zone)).date()

    def _as_written(self, cell: Cell) -> datetime:
        if isinstance(cell, date):
            moment: datetime | None = cell if isinstance(cell, datetime) else datetime.combine(cell, time())
        else:
            moment = self._from_text(cell if type(cell) is str else cell_text(cell))
        if moment is None:
            example = f"as {_SPELLINGS[self.order]} or " if self.format and self.order in _SPELLINGS else ""
            raise refusal(cell, f"is not a date. Write it {example}as 2026-03-25 or 2026-03-25T14:30+01:00")
        if moment.tzinfo and moment.date() in _ENDS_OF_TIME:
            return moment.replace(tzinfo=UTC)
        return moment

    def _parse(self, text: str) -> datetime | None:
        if self.format and (moment := self.format.read(text)):
            return moment
        if self.order != "ydm" and (_ISO(text) or _COMPACT.fullmatch(text)):
            try:
                return datetime.fromisoformat(text)
            except ValueError:
                pass  # it may yet have a spelling such as "2026-03-25 02:30 PM"
        if _EPOCH_MILLISECONDS.fullmatch(text):
            return from_milliseconds(int(text))
        if self.serials and _SERIAL.fullmatch(text):
            return _SERIAL_ZERO + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
        written = take_apart(text)
        if written and self.order == "ydm" and written.order == "ymd":
            written = written._replace(order=None)
        elif written and not written.order and self.format and self.format.pattern.startswith("%Y"):
            return None  # such a format says nothing about 03/04/26
        return written.under(self.order) if written else None
