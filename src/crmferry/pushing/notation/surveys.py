"""The survey for each type of property."""

from dataclasses import dataclass

from crmferry.catalog.schema import Type
from crmferry.pushing.cell import Cell
from crmferry.pushing.notation.base import Conventions, Reader, Survey
from crmferry.pushing.notation.dates import DateSurvey
from crmferry.pushing.notation.numbers import NumberSurvey
from crmferry.pushing.notation.plain import read_boolean, read_id, read_text


@dataclass(frozen=True)
class _Settled:
    """For a type whose cells mean the same whatever else is in the column."""

    read: Reader

    def see(self, cell: Cell) -> None:
        pass

    def reader(self) -> Reader:
        return self.read


def survey(header: str, type_: Type, conventions: Conventions) -> Survey:
    match type_:
        case Type.DECIMAL:
            return NumberSurvey(header, conventions)
        case Type.DATE | Type.TIMESTAMP:
            return DateSurvey(header, conventions, with_time=type_ is Type.TIMESTAMP)
        case Type.BIGINT:
            return _Settled(read_id)
        case Type.BOOLEAN:
            return _Settled(read_boolean)
    return _Settled(read_text)
