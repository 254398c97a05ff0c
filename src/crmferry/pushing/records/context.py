"""What the parts of a push to an object table share."""

from dataclasses import dataclass

from crmferry.options.push import PushOptions
from crmferry.pushing.journal import Run
from crmferry.pushing.records.dating import Dating
from crmferry.pushing.records.layout import Layout
from crmferry.pushing.records.table import ObjectTable


@dataclass(kw_only=True)
class Context(ObjectTable):
    options: PushOptions
    layout: Layout
    dating: Dating
    run: Run
