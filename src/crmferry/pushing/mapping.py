"""Which of a source's columns is written to which property."""

import re
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from crmferry.catalog.headers import Finder
from crmferry.catalog.labels import fold
from crmferry.catalog.schema import Column
from crmferry.errors import UsageError, nearest
from crmferry.options.common import split_pairs
from crmferry.options.push import PushOptions
from crmferry.spelling import is_wildcard, matches, split_list

RESULT_COLUMNS = ("_row", "_status", "_id", "_message")
OWN_COLUMNS = ("_created_at", "_updated_at", "_synced_at", "_unparsed", "_origin", *RESULT_COLUMNS)
"""Those that crmferry's exports, copies and results files add."""
_ZONED = re.compile(r"(.+) \(([\w/+-]+)\)")
_UNKNOWN_SHOWN = 10


def unzoned(header: str) -> tuple[str, ZoneInfo | None]:
    """A workbook's datetime header, without the time zone that it ends with."""
    found = _ZONED.fullmatch(header)
    return (found[1], ZoneInfo(found[2])) if found and found[2] in _zones() else (header, None)


@cache
def _zones() -> set[str]:
    return available_timezones() | {"UTC"}


def recogniser(finder: Finder, options: PushOptions) -> Callable[[str], bool]:
    """Tells whether a cell could be one of the source's headers, which is how the header row is found."""
    named = [left for left, _ in split_pairs(options.map, "--map", "COLUMN=PROPERTY", last=True)]
    for _, right in split_pairs(options.link, "--link", "OBJECT.PROPERTY=COLUMN"):
        named += [right, right.rpartition(":")[0]]
    named += [*OWN_COLUMNS, *split_list(options.ignore), options.source_key or ""]
    expected = set(map(fold, named)) - {""}

    def could_be_header(text: str) -> bool:
        if finder.matches(text):
            return True
        name, _ = unzoned(text)
        return fold(name) in expected or bool(finder.matches(name))

    return could_be_header


class Headers:
    def __init__(self, headers: Sequence[str]) -> None:
        self.all = list(headers)

    def position(self, name: str) -> int | None:
        if name in self.all:
            return self.all.index(name)
        for at, header in enumerate(self.all):
            if fold(name) in (fold(header), fold(unzoned(header)[0])):
                return at
        return None

    def find(self, name: str, flag: str) -> int:
        position = self.position(name)
        if position is None:
            raise UsageError(f"{flag}: the source has no column {name!r}. {nearest(name, self.all)}")
        return position

    def ignored(self, given: Iterable[str] | None) -> set[int]:
        positions: set[int] = set()
        for text in given or ():
            # A header may have a comma in it.
            for name in [text] if self.position(text) is not None else split_list(text):
                if is_wildcard(name) and self.position(name) is None:
                    positions |= {at for at, header in enumerate(self.all) if matches(name, header)}
                else:
                    positions.add(self.find(name, "--ignore"))
        return positions


@dataclass(frozen=True)
class Mapped:
    """A property, and the column or the constant that gives its values."""

    column: Column
    header: str
    position: int | None = None
    constant: str | None = None
    zone: ZoneInfo | None = None
    explicit: bool = False


def is_read_only(column: Column) -> bool:
    return column.source is not None and column.source.read_only


def map_columns(
    headers: Headers, finder: Finder, options: PushOptions, used: Container[int | None] = ()
) -> list[Mapped]:
    """Give every column its property, or refuse. Columns that are `used` otherwise are written only if mapped."""
    explicit = {
        headers.find(header, "--map"): finder.find(name, "--map")
        for header, name in split_pairs(options.map, "--map", "COLUMN=PROPERTY", last=True)
    }
    ignored = headers.ignored(options.ignore)
    mapped, unknown = [], []
    for position, header in enumerate(headers.all):
        name, zone = (header, None) if finder.matches(header) else unzoned(header)
        if position in explicit:
            mapped.append(Mapped(explicit[position], header, position, zone=zone, explicit=True))
        elif position not in ignored and position not in used and fold(name) not in OWN_COLUMNS:
            found = finder.matches(name)
            found = [column for column in found if not is_read_only(column)] or found[:1]
            if len(found) == 1:
                mapped.append(Mapped(found[0], header, position, zone=zone))
            else:
                names = " or ".join(each.name for each in found)
                hint = f"It could be {names}." if found else finder.hint(name)
                unknown.append(f"  {header!r}: {hint}")
    if unknown:
        raise _unknown_columns(unknown)
    for name, value in split_pairs(options.value, "--value", "PROPERTY=VALUE"):
        mapped.append(Mapped(finder.find(name, "--value"), f"--value {name}", constant=value, explicit=True))
    _refuse_twins([each for each in mapped if not is_read_only(each.column)])
    return mapped


def _unknown_columns(hints: Sequence[str]) -> UsageError:
    lines = ["These columns match no property:", *hints[:_UNKNOWN_SHOWN]]
    if len(hints) > _UNKNOWN_SHOWN:
        lines.append(f"  and {len(hints) - _UNKNOWN_SHOWN} more")
    lines.append("Say where each goes with --map COLUMN=PROPERTY, or leave it out with --ignore COLUMN.")
    return UsageError("\n".join(lines))


def _refuse_twins(mapped: Iterable[Mapped]) -> None:
    first: dict[str, Mapped] = {}
    for each in mapped:
        twin = first.setdefault(each.column.name, each)
        if twin is not each:
            raise UsageError(
                f"{twin.header!r} and {each.header!r} both go to {each.column.name}. Leave one out with --ignore."
            )
