"""`engagements`: every kind of activity in one table."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from crmferry.catalog.account import Catalog
from crmferry.catalog.schema import ID, Column, Table, Type, columns_for, text_columns
from crmferry.errors import RefusedError
from crmferry.hubspot.metadata import Property
from crmferry.hubspot.types import BY_TABLE, ObjectType
from crmferry.reading.pages import Page, Shape
from crmferry.tables.derived import Derivation, Derived

# The title and the body of each activity. Where there are two, the first that has a value is taken.
_WORDS = {
    "calls": ("hs_call_title", "hs_call_body"),
    "emails": ("hs_email_subject", "hs_email_text hs_email_html"),
    "meetings": ("hs_meeting_title", "hs_meeting_body"),
    "notes": ("", "hs_note_body"),
    "tasks": ("hs_task_subject", "hs_task_body"),
    "communications": ("", "hs_communication_body"),
    "postal_mail": ("", "hs_postal_mail_body"),
}


class Engagements(Derived):
    table = Table(
        "engagements",
        (
            Column("type"),
            ID,
            Column("occurred_at", Type.TIMESTAMP),
            *text_columns("owner_id", "title", "body"),
        ),
        ("type", "id"),
    )
    scopes = BY_TABLE["notes"].scopes
    dated = True

    async def refusal(self, catalog: Catalog) -> RefusedError | None:
        return (await catalog.access(BY_TABLE["notes"])).refusal

    def label(self, object_type: ObjectType) -> str:
        return object_type.singular

    def takes(self, object_type: ObjectType, tables: Sequence[str]) -> bool:
        return object_type.activity

    def sources(self, object_type: ObjectType) -> dict[Column, list[str]]:
        names = ("hs_timestamp", "hubspot_owner_id", *_WORDS[object_type.table])
        return dict(zip(self.table.columns[2:], map(str.split, names), strict=True))

    def derive(
        self, object_type: ObjectType, properties: Sequence[Property], history: Sequence[str]
    ) -> Derivation:
        sources = self.sources(object_type)
        wanted = {name for names in sources.values() for name in names}
        shape = Shape(columns_for(each for each in properties if each.name in wanted))

        def rows(pages: Sequence[Page]) -> pa.Table:
            typed = shape.typed(pages)
            arrays = [pa.repeat(self.label(object_type), typed.num_rows), typed[ID.name]]
            for column, names in sources.items():
                read = (typed[name] for name in names if name in shape.names)
                fitting = [values for values in read if values.type == column.type.arrow]
                arrays.append(pc.coalesce(*fitting, pa.nulls(typed.num_rows, column.type.arrow)))
            return pa.table(arrays, schema=self.table.arrow)

        return Derivation(self, object_type, shape, rows)


ENGAGEMENTS = Engagements()
