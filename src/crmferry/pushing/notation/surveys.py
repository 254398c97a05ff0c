"""The survey for each type of property."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from crmferry.catalog.schema import Type
from crmferry.pushing.cell import Cell
from crmferry.pushing.notation.base import Conventions, Reader, Survey, Value
from crmferry.pushing.notation.dates import DateSurvey
from crmferry.pushing.notation.numbers import NumberSurvey
from crmferry.pushing.notation.plain import read_boolean, read_id, read_text
from crmferry.pushing.notation.resaved import is_resaved


@dataclass(frozen=True)
class _Settled:
    """For a type whose cells mean the same whatever else is in the column."""

    read: Callable[[Cell], Value]
    year: int

    def see(self, cell: Cell) -> None:
        pass

    def reader(self) -> Reader:
        return Reader(self.read, partial(is_resaved, year=self.year))


def survey(header: str, type_: Type, conventions: Conventions, witness: Survey | None = None) -> Survey:
    """`witness` surveys the dates that an export gave its rows. Nobody edits those."""
    match type_:
        case Type.DECIMAL:
            return NumberSurvey(header, conventions)
        case Type.DATE | Type.TIMESTAMP:
            stamps = witness if isinstance(witness, DateSurvey) else None
            return DateSurvey(header, conventions, stamps, with_time=type_ is Type.TIMESTAMP)
        case Type.BIGINT:
            return _Settled(read_id, conventions.year)
        case Type.BOOLEAN:
            return _Settled(read_boolean, conventions.year)
    return _Settled(read_text, conventions.year)
