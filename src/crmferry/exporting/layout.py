"""From the rows that were read to the rows that are given: columns, headers, labels and time zone."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from crmferry.catalog import headers
from crmferry.catalog.labels import Choices
from crmferry.catalog.names import Objects
from crmferry.catalog.schema import ID, UNPARSED, UPDATED_AT, Column, Type
from crmferry.catalog.values import parse, read_unparsed, spell_unparsed
from crmferry.errors import DataError
from crmferry.exporting.plan import Plan
from crmferry.hubspot import records


@dataclass(frozen=True)
class Rows:
    table: pa.Table
    odd: dict[tuple[int, int], str]
    """By row and column, HubSpot's text for each value that did not fit."""


class Layout:
    def __init__(self, plan: Plan, *, for_people: bool) -> None:
        """`for_people` puts odd values in their cells, and adds what makes the file safe to edit and push back."""
        self._plan = plan
        self.zone = plan.zone
        self.columns = list(plan.columns)
        identified = isinstance(plan.entry, Objects) and any(
            each.name in (ID.name, records.ID) for each in self.columns
        )
        if for_people and identified and UPDATED_AT not in self.columns:
            self.columns.append(UPDATED_AT)
        if not for_people and any(each.source and each.type != Type.TEXT for each in self.columns):
            self.columns.append(UNPARSED)
        by_label = plan.options.labels and isinstance(plan.entry, Objects)
        names = (
            headers.labelled(self.columns, plan.every) if by_label else [each.name for each in self.columns]
        )
        self.headers = [
            column.name if column in (UPDATED_AT, UNPARSED) else name
            for column, name in zip(self.columns, names, strict=True)
        ]
        types = (
            pa.timestamp("us", self.zone.key) if each.type == Type.TIMESTAMP else each.type.arrow
            for each in self.columns
        )
        self.schema = pa.schema(zip(self.headers, types, strict=True))
        self._positions = {
            column.property_name: at for at, column in enumerate(self.columns) if column.source
        }

    def apply(self, rows: pa.Table) -> Rows:
        cells = rows[UNPARSED.name].to_pylist() if UNPARSED.name in rows.column_names else []
        odd = {
            row: texts
            for row, cell in enumerate(cells)
            if cell
            and (
                texts := {name: text for name, text in read_unparsed(cell).items() if name in self._positions}
            )
        }
        self._refuse_fractions(rows, odd)
        arrays = []
        for column, field in zip(self.columns, self.schema, strict=True):
            if column == UNPARSED:
                arrays.append(
                    pa.array([spell_unparsed(odd.get(row)) for row in range(rows.num_rows)], pa.string())
                )
            elif choices := self._plan.labels.get(column.name):
                arrays.append(labelled(rows[column.name], column, choices))
            else:
                arrays.append(
                    rows[column.name].cast(field.type) if column.type == Type.TIMESTAMP else rows[column.name]
                )
        placed = {
            (row, self._positions[name]): text for row, texts in odd.items() for name, text in texts.items()
        }
        return Rows(pa.table(arrays, schema=self.schema), placed)

    def _refuse_fractions(self, rows: pa.Table, odd: dict[int, dict[str, str]]) -> None:
        for column in self._plan.integers:
            for row, texts in odd.items():
                if _is_number(text := texts.get(column.property_name)):
                    raise DataError(
                        f"Record {rows[ID.name][row]} has {column.name} = {text}, which is no 64-bit integer. "
                        f"Take {column.name} out of --bigint, or mend the record."
                    )


def _is_number(text: str | None) -> bool:
    try:
        return parse(text, Type.DECIMAL) is not None
    except ValueError:
        return False


def labelled(values: pa.ChunkedArray, column: Column, choices: Choices) -> pa.Array:
    distinct: Sequence[str] = values.drop_null().unique().to_pylist()
    labels = [
        choices.label(each, multiple=bool(column.source and column.source.multiple)) for each in distinct
    ]
    return pa.array(labels, pa.string()).take(pc.index_in(values, pa.array(distinct, pa.string())))
