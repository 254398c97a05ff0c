"""The pipelines of deals and tickets, and their stages."""

from collections.abc import Hashable, Iterable

from crmferry.catalog.account import Catalog
from crmferry.catalog.schema import Column, Table, Type, flag_columns, text_columns
from crmferry.hubspot.metadata import stages_of
from crmferry.hubspot.types import BY_TABLE, ObjectType
from crmferry.tables.lookups import DISPLAY_ORDER, TIMES, Item, Lookup


class Pipelines(Lookup):
    def __init__(self, owner: ObjectType) -> None:
        self._owner = owner
        self.scopes = owner.scopes
        columns = (*text_columns("id", "label"), DISPLAY_ORDER, *flag_columns("archived"), *TIMES)
        self.table = Table(f"{owner.singular}_pipelines", columns)

    async def items(self, catalog: Catalog) -> Iterable[Item]:
        return await catalog.pipelines(self._owner)

    def is_made_of(self, key: Hashable) -> bool:
        return key == ("pipelines", self._owner.id)


class Stages(Pipelines):
    def __init__(self, owner: ObjectType, detail: Column) -> None:
        super().__init__(owner)
        stage = (*text_columns("pipeline_id", "id", "label"), DISPLAY_ORDER, *flag_columns("is_closed"))
        columns = (*stage, detail, *flag_columns("archived"), *TIMES)
        self.table = Table(f"{owner.singular}_pipeline_stages", columns, ("pipeline_id", "id"))

    async def items(self, catalog: Catalog) -> Iterable[Item]:
        return _stages(await super().items(catalog))


def _stages(pipelines: Iterable[Item]) -> Iterable[Item]:
    for pipeline in pipelines:
        for stage in stages_of(pipeline):
            details = stage.get("metadata") or {}
            closed = {"isClosed": details["ticketState"] == "CLOSED"} if "ticketState" in details else {}
            yield {**closed, **details, **stage, "pipelineId": pipeline["id"]}


DEAL_PIPELINES = Pipelines(BY_TABLE["deals"])
DEAL_STAGES = Stages(BY_TABLE["deals"], Column("probability", Type.DECIMAL))
TICKET_PIPELINES = Pipelines(BY_TABLE["tickets"])
TICKET_STAGES = Stages(BY_TABLE["tickets"], Column("ticket_state"))
