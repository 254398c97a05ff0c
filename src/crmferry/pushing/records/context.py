"""What the parts of a push to an object table share."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from crmferry.catalog.account import Catalog
from crmferry.options.push import PushOptions
from crmferry.pushing.journal import Journal, Pushed
from crmferry.pushing.plan import Action
from crmferry.pushing.records.lookup import Lookup
from crmferry.pushing.worksheet import Line
from crmferry.summaries.push import Status

STATUS_OF: dict[Action, Status] = {
    "create": "created",
    "update": "updated",
    "upsert": "updated",
    "archive": "archived",
}


@dataclass
class Context:
    catalog: Catalog
    journal: Journal
    lookup: Lookup
    options: PushOptions
    run: str = ""
    done: Mapping[int, Action] = field(default_factory=dict)
    """What this run did to each record before it was cut short."""
    confirmed: Container[int] = ()
    """The records among those that are known to have got their values. An edit since then is someone else's."""
    pushed: Pushed = field(default_factory=dict)
    """What earlier pushes of the same export wrote."""

    def already(self, row: int, id_: int, message: str) -> Line:
        """The verdict on a row that is done with. A resumed push is the same run, and takes the credit."""
        if id_ in self.done:
            return Line(row, STATUS_OF[self.done[id_]], id_)
        return Line(row, "unchanged", id_, message)
