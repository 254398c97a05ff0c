"""Decides which rows pass, on the values that were read. Search only narrows down what to read."""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from crmferry.catalog.schema import UNPARSED, Column, Type
from crmferry.catalog.values import read_unparsed, spell
from crmferry.exporting.conditions import Condition, Day

_ORDERINGS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_WORD = re.compile(r"[^\W_]+")


@dataclass(frozen=True)
class Search:
    text: str
    columns: Sequence[Column]
    people: bool
    """Whether names and the two halves of an email must begin with the text, and not just have a word that does."""

    @property
    def words(self) -> list[str]:
        return _WORD.findall(self.text.lower())

    def finds(self, cells: Sequence[str]) -> bool:
        if not self.people:
            have = _WORD.findall(" ".join(cells))
            return all(any(word.startswith(wanted) for word in have) for wanted in self.words)
        first, last, email = cells
        starts = (first, last, f"{first} {last}", email, email.partition("@")[2])
        return any(start.startswith(self.text.lower()) for start in starts)


def passing(rows: pa.Table, conditions: Sequence[Condition], search: Search | None) -> pa.Table:
    for condition in conditions:
        rows = _keep(rows, _holds(rows, condition))
    if search:
        columns = [
            [spell(value).lower() for value in rows[column.name].to_pylist()] for column in search.columns
        ]
        rows = _keep(rows, [search.finds(cells) for cells in zip(*columns, strict=True)])
    return rows


def _keep(rows: pa.Table, mask: list[bool]) -> pa.Table:
    return rows if all(mask) else rows.filter(pa.array(mask, pa.bool_()))


def _holds(rows: pa.Table, condition: Condition) -> list[bool]:
    column = condition.column
    cells = rows[column.name].to_pylist()
    if condition.operator.startswith("is "):
        # A value that did not fit its column is still a value.
        odd = rows[UNPARSED.name].to_pylist() if UNPARSED.name in rows.column_names else [None] * len(cells)
        filled = (
            cell is not None or column.property_name in read_unparsed(texts)
            for cell, texts in zip(cells, odd, strict=True)
        )
        return [not has for has in filled] if condition.operator == "is empty" else list(filled)
    test, negated = _test(condition), condition.operator == "!="
    return [(cell is not None and test(cell)) != negated for cell in cells]


def _test(condition: Condition) -> Callable[[Any], bool]:
    column, values = condition.column, condition.values
    if condition.operator == "contains":
        part, options = values[0].lower(), set(values[1:])
        return lambda cell: part in cell.lower() or not options.isdisjoint([cell, *cell.split(";")])

    def comparable(value: Any) -> Any:
        if column.multiple and condition.operator not in _ORDERINGS:
            return frozenset(value.lower().split(";"))
        return value.lower() if column.type in (Type.TEXT, Type.JSON) else value

    if compare := _ORDERINGS.get(condition.operator):
        return lambda cell: bool(compare(comparable(cell), comparable(values[0])))
    days = [value for value in values if isinstance(value, Day)]
    exact = {comparable(value) for value in values if not isinstance(value, Day)}
    return lambda cell: comparable(cell) in exact or any(day.start <= cell <= day.last for day in days)
