"""The one place where a value is parsed, spelled and compared. A text that does not fit its type raises ValueError."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import MAXYEAR, MINYEAR, UTC, date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal, DecimalException
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from crmferry.catalog.schema import ID, PRECISION, SCALE, UNPARSED, Table, Type

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MILLISECOND = timedelta(milliseconds=1)
_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,4})?")
_EPOCH_MILLISECONDS = re.compile(r"-?[0-9]{1,16}")
_DECIMALS = Context(prec=PRECISION, rounding=ROUND_HALF_UP)
_SMALLEST = Decimal(1).scaleb(-SCALE)
_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False}
_YES = """
true t yes y 1 1.0 on x ✓ ✔ ☑ ✅ checked
ja j wahr waar sant sand oui vrai sí si sì sim vero verdadero verdadeiro tak はい
"""
_NO = """
false f no n 0 0.0 off ☐ unchecked
nein nee nei nej falsch onwaar falskt falsk usann non faux falso não nie いいえ
"""
_TRUTHS = dict.fromkeys(_YES.split(), True) | dict.fromkeys(_NO.split(), False)


def truth(text: str) -> bool | None:
    """What a person's word for yes or no says."""
    return _TRUTHS.get(text.casefold())


def from_milliseconds(milliseconds: int) -> datetime:
    return EPOCH + milliseconds * _MILLISECOND


def to_milliseconds(moment: datetime) -> int:
    return (moment - EPOCH) // _MILLISECOND


def _number(text: str) -> Decimal:
    if not _NUMBER.fullmatch(text):
        raise ValueError("not a number")
    return Decimal(text)


def _decimal(text: str) -> Decimal:
    exact = _number(text)
    rounded = exact.quantize(_SMALLEST, context=_DECIMALS)
    if exact and not rounded:
        raise ValueError("would round to zero")
    return rounded


def _bigint(text: str) -> int:
    exact = _number(text)
    if not -(2**63) <= exact < 2**63 or exact != int(exact):
        raise ValueError("not a 64-bit integer")
    return int(exact)


def _timestamp(text: str) -> datetime:
    # Some properties come as epoch milliseconds, and their definitions do not say which.
    if _EPOCH_MILLISECONDS.fullmatch(text):
        return from_milliseconds(int(text))
    moment = datetime.fromisoformat(text)
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def _date(text: str) -> date:
    moment = _timestamp(text)
    if moment.time() != time():
        raise ValueError("has a time of day")
    return moment.date()


_PARSERS: dict[Type, Callable[[str], Any]] = {
    Type.DECIMAL: _decimal,
    Type.BIGINT: _bigint,
    Type.BOOLEAN: lambda text: _BOOLEANS[text.lower()],
    Type.DATE: _date,
    Type.TIMESTAMP: _timestamp,
}


def parse(text: str | None, type_: Type) -> Any:
    """One value. Unset and cleared are both None."""
    if not text or type_ not in _PARSERS:
        return text or None
    try:
        return _PARSERS[type_](text.strip())
    except (DecimalException, KeyError, OverflowError) as error:
        raise ValueError(f"not a {type_}") from error


def spell(value: object) -> str:
    """A value as text: numbers without padding or exponent, and times with their offset."""
    match value:
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case Decimal():
            text = f"{value:f}" if value else "0"
            return text.rstrip("0").rstrip(".") if "." in text else text
        case datetime():
            return value.isoformat(timespec="milliseconds" if value.microsecond else "seconds")
    return str(value)


def parse_column(texts: pa.Array, type_: Type) -> tuple[pa.Array, dict[int, str]]:
    """A column of values, and by row the texts that did not fit and became null."""
    if texts.null_count == len(texts):
        return pa.nulls(len(texts), type_.arrow), {}
    if type_ not in _PARSERS:
        return pc.if_else(pc.equal(texts, ""), None, texts), {}
    # Columns repeat themselves, so each distinct text is parsed once.
    encoded = texts.dictionary_encode()
    values, unfit = [], []
    for text in encoded.dictionary.to_pylist():
        try:
            values.append(parse(text, type_))
        except ValueError:
            values.append(None)
            unfit.append(text)
    odd = {}
    if unfit:
        rows = pc.indices_nonzero(pc.is_in(texts, pa.array(unfit)))
        odd = dict(zip(rows.to_pylist(), texts.take(rows).to_pylist(), strict=True))
    return pa.array(values, type_.arrow).take(encoded.indices), odd


def spell_unparsed(texts: Mapping[str, str] | None) -> str | None:
    return msgspec.json.encode(texts, order="sorted").decode() if texts else None


def read_unparsed(cell: str | None) -> dict[str, str]:
    return msgspec.json.decode(cell, type=dict[str, str]) if cell else {}


def moment(value: object) -> datetime | None:
    """A time from one of HubSpot's answers, or None if it is no time."""
    try:
        found: datetime | None = parse(None if value is None else str(value), Type.TIMESTAMP)
    except ValueError:
        return None
    return found


Convert = Callable[[Any], Any]
_JSON: dict[Type, Convert] = {
    Type.DECIMAL: lambda number: msgspec.Raw(spell(number)),
    Type.TIMESTAMP: spell,
    Type.JSON: msgspec.Raw,
}


def for_json(type_: Type) -> Convert:
    """Makes a value ready for msgspec, which then writes a number with every digit and no exponent."""
    return _JSON.get(type_, lambda value: value)


def converted(values: pa.Array, convert: Convert) -> list[Any]:
    # Most cells are null and the rest repeat, so each distinct value is converted once.
    if values.null_count == len(values):
        return [None] * len(values)
    encoded = values.dictionary_encode()
    distinct = [*map(convert, _python_values(encoded.dictionary)), None]
    positions = encoded.indices.fill_null(len(distinct) - 1)
    numbers = memoryview(positions.buffers()[1]).cast("i")[: len(positions)]  # quicker than to_pylist
    return list(map(distinct.__getitem__, numbers))


def tuples(rows: pa.Table) -> list[tuple[Any, ...]]:
    return list(zip(*map(_python_values, rows.columns), strict=True))


def _python_values(values: pa.Array | pa.ChunkedArray) -> list[Any]:
    if not (pa.types.is_timestamp(values.type) and values.type.tz):
        return list(values.to_pylist())
    # By their numbers, which is ten times as quick.
    counts = values.cast(Type.TIMESTAMP.arrow).cast(pa.int64()).to_pylist()
    moments = [None if count is None else EPOCH + count * _MICROSECOND for count in counts]
    if values.type.tz == "UTC":
        return moments
    zone = ZoneInfo(values.type.tz)
    # "Never" is often spelled 9999-12-31, which a zone would push past the end of the calendar.
    return [each.astimezone(zone) if each and MINYEAR < each.year < MAXYEAR else each for each in moments]


def differing_cells(table: Table, fresh: pa.Table, held: pa.Table) -> dict[int, list[str]]:
    """For each record in both, the columns of `table` that differ. Values that tick with the clock never do."""
    positions = pc.index_in(fresh[ID.name], held[ID.name].combine_chunks())
    both = pc.is_valid(positions)
    copies = Counter(held[ID.name].to_pylist())
    fresh, held = fresh.filter(both), held.take(positions.filter(both))
    ids = fresh[ID.name].to_pylist()
    differing: defaultdict[int, list[str]] = defaultdict(list)
    differing.update({id_: [ID.name] for id_ in ids if copies[id_] > 1})
    compared = [column for column in table.columns if not column.ticking and column != UNPARSED]
    for column in compared:
        new, old = fresh[column.name], held[column.name]
        if not new.equals(old):
            same = pc.coalesce(pc.equal(new, old), pc.and_(pc.is_null(new), pc.is_null(old)))
            for row in pc.indices_nonzero(pc.invert(same)).to_pylist():
                differing[ids[row]].append(column.name)
    if UNPARSED in table.columns:
        names = {column.property_name: column.name for column in compared}
        cells = zip(ids, fresh[UNPARSED.name].to_pylist(), held[UNPARSED.name].to_pylist(), strict=True)
        for id_, new, old in cells:
            if new != old:
                odd = {name for name, _ in read_unparsed(new).items() ^ read_unparsed(old).items()}
                for name in sorted(names[name] for name in odd & names.keys()):
                    if name not in differing[id_]:
                        differing[id_].append(name)
    return dict(differing)


def sorted_ids(ids: pa.Array) -> Sequence[int]:
    """In eight bytes each, where a list of ten million would take half a gigabyte."""
    return memoryview(ids.sort().buffers()[1]).cast("q")[: len(ids)] if len(ids) else ()
