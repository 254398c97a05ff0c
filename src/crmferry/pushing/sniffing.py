"""The first pass over a source, which settles how each column's cells are read."""

import contextlib
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from itertools import islice

from crmferry import tasks
from crmferry.catalog.headers import RECORD_ID
from crmferry.catalog.schema import ID, Type
from crmferry.catalog.values import parse
from crmferry.errors import UsageError
from crmferry.hubspot.metadata import CALL_DURATION
from crmferry.hubspot.records import HISTORY_PAGE
from crmferry.pushing.cell import Cell, cell_text
from crmferry.pushing.fields import Field, RowError
from crmferry.pushing.notation.base import AmbiguousError, Conventions, Reader, Sniffer, Value
from crmferry.pushing.notation.calendars import DAY, MINUTE
from crmferry.pushing.notation.currencies import named_by
from crmferry.pushing.notation.dates import DateSniffer
from crmferry.pushing.notation.durations import DurationSniffer
from crmferry.pushing.notation.numbers import NumberSniffer
from crmferry.pushing.notation.plain import DomainSniffer, read_boolean, read_id, read_text
from crmferry.pushing.notation.resaved import is_resaved
from crmferry.pushing.sources.base import Source

_ZONE_STEP = timedelta(minutes=15)
_MOST_TIME_COLUMNS = 3


async def sniff(source: Source, fields: Iterable[Field], conventions: Conventions) -> tuple[str, int]:
    """Give each field its reader. Returns a digest of the source's rows, and their number."""
    fields = list(fields)
    stamp = next((field for field in fields if field.is_stamp), None)
    witness = _sniffer_of(stamp, conventions, None) if stamp else None
    sniffers = [
        (field, witness if witness and field is stamp else _sniffer_of(field, conventions, witness))
        for field in fields
    ]
    content, count = await tasks.off_loop(_read_through, source, sniffers)
    doubts = []
    for field, each in sniffers:
        if field.mapped.constant:
            each.see(field.mapped.constant)
        try:
            field.reader = each.reader()
        except AmbiguousError as error:
            doubts += [] if field.is_spare else [(field, error)]
    for field, doubt in sorted(doubts, key=lambda each: each[0] is stamp):
        # One program has saved all of a file's dates, and nobody types the export's own.
        known = {each.reader.way for each in fields if stamp in (field, each)} & doubt.readers.keys()
        reader = await _borne_out(source, field, doubt.readers, known) or doubt.likely
        if reader is None:
            raise UsageError(str(doubt))  # without its readers, which cannot be pickled
        field.reader = reader
    if exported := [field for field in fields if field.history]:
        rows = await tasks.off_loop(
            lambda: [row.cells for row in islice(source.rows(), HISTORY_PAGE) if not row.flaw]
        )
        # A spreadsheet that reads an export's texts makes numbers of its ids.
        ids = {type(each.cell(cells)) for each in exported if each.column == ID for cells in rows}
        for field in exported:
            field.keeps_texts = field.keeps_guards and ids - {type(None)} == {str}
        if not conventions.own_export and (stamp or RECORD_ID in source.headers):
            await _check_zone(source, exported, rows)
    return content, count


async def _check_zone(source: Source, fields: Sequence[Field], rows: Sequence[Sequence[Cell]]) -> None:
    """HubSpot exports times in its user's own zone, and does not say which that is."""
    times = [
        each
        for each in sorted(fields, key=lambda each: not each.is_stamp)
        if each.column.type == Type.TIMESTAMP and each.mapped.options and not each.mapped.options.timezone
    ]
    shifts: set[tuple[timedelta, datetime]] = set()
    for field in times[:_MOST_TIME_COLUMNS]:
        shifts |= await _shifts(field, rows)
        counts = Counter(shift for shift, _ in shifts)
        fitting = counts.pop(timedelta(), 0)
        shift, count = next(iter(counts.most_common(1)), (timedelta(), 0))
        # A few may be chance or edits, but no export has a date that is later than its record's.
        fewest = 2 if times[0].is_stamp and not field.is_stamp else 3
        if count > fitting and (count >= fewest or (field.is_stamp and shift > timedelta())):
            raise UsageError(
                f"The times in {source.name} are {abs(shift) / timedelta(hours=1):g} h "
                f"{'ahead of' if shift > timedelta() else 'behind'} its records', as when HubSpot exports for "
                "someone whose time zone is not the account's. Give the file's zone, as in --timezone Europe/Oslo "
                "or --timezone local. If you have moved the times yourself, give the account's."
            )
        if fitting and field.is_stamp:
            return


async def _shifts(field: Field, rows: Sequence[Sequence[Cell]]) -> set[tuple[timedelta, datetime]]:
    """The times that are their records' own, perhaps on another zone's clock, each after how far it is ahead."""
    assert field.history is not None
    rows = [cells for cells in rows if ":" in cell_text(field.cell(cells))]
    found = set()
    for cells, held in zip(rows, await field.history(rows, field), strict=True):
        with contextlib.suppress(RowError, ValueError, OverflowError):
            if held and isinstance(moment := field.value(field.cell(cells)), datetime):
                ahead = moment - parse(held[0], Type.TIMESTAMP)
                shift = round(ahead / _ZONE_STEP) * _ZONE_STEP
                if abs(ahead - shift) < MINUTE and abs(shift) < DAY:
                    found.add((shift, moment))
    return found


def _read_through(source: Source, sniffers: Sequence[tuple[Field, Sniffer]]) -> tuple[str, int]:
    watching = [
        (field.mapped.position, each.see) for field, each in sniffers if field.mapped.position is not None
    ]
    content = hashlib.blake2b(repr(source.headers).encode(errors="replace"))
    count = 0
    for row in source.rows():
        count += 1
        content.update(repr(row.cells).encode(errors="replace"))
        if row.flaw:
            continue
        for position, see in watching:
            cell = row.cells[position]
            if cell is not None:
                see(cell)
    return content.hexdigest(), count


def _sniffer_of(field: Field, conventions: Conventions, witness: Sniffer | None) -> Sniffer:
    header, zone = field.mapped.header, field.mapped.zone or conventions.zone
    source, named = field.column.source, named_by(header)
    # A property such as `price_eur` has a currency of its own.
    is_own = source and any(named & named_by(each) for each in (source.name, source.label or ""))
    conventions = replace(
        conventions,
        zone=zone,
        day_zone=zone if field.is_stamp else conventions.zone,
        from_hubspot=field.history is not None,
        of_births="birth" in field.name or "dob" in field.name.split("_"),
        currencies=frozenset() if is_own or field.column.duration else named,
    )
    if field.name == "domain" and field.mapped.options and not conventions.from_hubspot:
        return DomainSniffer()
    if field.column.duration:
        return DurationSniffer(header, conventions, of_calls=field.name == CALL_DURATION)
    return sniffer_for(header, field.column.type, conventions, witness)


async def _borne_out(
    source: Source, field: Field, readers: Mapping[str, Reader], known: set[str]
) -> Reader | None:
    """The reading under which a column's doubtful cells are what their records have held.

    `known` has the ways in which the file's other columns are written.
    """
    if field.history is None:
        return None
    rivals = {way: replace(field, reader=reader) for way, reader in readers.items()}
    doubtful = (
        row.cells for row in source.rows() if not row.flaw and _is_doubtful(rivals, field.cell(row.cells))
    )
    rows = await tasks.off_loop(lambda: list(islice(doubtful, HISTORY_PAGE)))
    samples = list(zip(map(field.cell, rows), await field.history(rows, field), strict=True))
    fitting = {way: sum(_fit(rival, *each) for each in samples) for way, rival in rivals.items()}
    best, other = sorted(fitting, key=lambda way: (fitting[way], way in known), reverse=True)
    if field.is_stamp:
        is_proved = fitting[best] > fitting[other] or known == {best}
    elif fitting[other] == len(samples) < HISTORY_PAGE:
        is_proved = True  # no cell that depends on it has been edited
    else:
        # A few cells may fit by chance.
        is_enough = known == {best} or (
            not known and 2 * fitting[best] >= sum(bool(held) for _, held in samples)
        )
        is_proved = is_enough and fitting[best] > fitting[other]
    return readers[best] if is_proved else None


def _is_doubtful(rivals: Mapping[str, Field], cell: Cell) -> bool:
    try:
        return cell is not None and len({rival.value(cell) for rival in rivals.values()}) > 1
    except RowError:
        return True


def _fit(field: Field, cell: Cell, held: Sequence[str]) -> int:
    fit = int(any(field.holds(cell, each) for each in held))
    if field.is_stamp and held:
        # The record may have changed since the export, but it cannot have been exported with a later date.
        try:
            moment = field.value(cell)
        except RowError:
            return fit
        return 2 * fit or int(isinstance(moment, datetime) and moment <= parse(held[0], Type.TIMESTAMP))
    return fit


@dataclass(frozen=True)
class _Settled:
    """For a type whose cells mean the same whatever else is in the column."""

    read: Callable[[Cell], Value]
    year: int

    def see(self, cell: Cell) -> None:
        pass

    def reader(self) -> Reader:
        return Reader(self.read, partial(is_resaved, year=self.year))


def sniffer_for(
    header: str, type_: Type, conventions: Conventions, witness: Sniffer | None = None
) -> Sniffer:
    """`witness` has seen the dates that an export gave its rows. Nobody edits those."""
    match type_:
        case Type.DECIMAL:
            return NumberSniffer(header, conventions)
        case Type.DATE | Type.TIMESTAMP:
            stamps = witness if isinstance(witness, DateSniffer) else None
            return DateSniffer(header, conventions, stamps, with_time=type_ is Type.TIMESTAMP)
        case Type.BIGINT:
            return _Settled(read_id, conventions.year)
        case Type.BOOLEAN:
            return _Settled(read_boolean, conventions.year)
    return _Settled(read_text, conventions.year)
