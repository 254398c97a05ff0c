"""Options, pipelines, stages and owners: their internal values, and what HubSpot's screens call them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from crmferry.catalog.account import Catalog
from crmferry.errors import RefusedError, nearest
from crmferry.hubspot.metadata import Property, stages_of
from crmferry.hubspot.types import ObjectType

PIPELINE_OF_STAGE = {"dealstage": "pipeline", "hs_pipeline_stage": "hs_pipeline"}


@dataclass(frozen=True)
class Choice:
    value: str
    label: str
    email: str | None = None
    pipeline: str | None = None


def fold(text: str) -> str:
    """For comparing names as people would: without case or stray spaces."""
    return " ".join(text.split()).casefold()


class Choices:
    def __init__(self, choices: Iterable[Choice]) -> None:
        self.all = list(choices)
        self.by_value = {choice.value: choice for choice in self.all}
        self._by_name: defaultdict[str, list[Choice]] = defaultdict(list)
        for choice in self.all:
            for name in {fold(name) for name in (choice.value, choice.label, choice.email) if name}:
                self._by_name[name].append(choice)

    def label(self, value: str, *, multiple: bool = False) -> str:
        if multiple:
            return ";".join(map(self.label, value.split(";")))
        return self.by_value[value].label if value in self.by_value else value

    def meant(self, text: str, *, labels_first: bool = False) -> list[Choice]:
        """What a user's text can mean. An exact value or label beats one in another case."""
        loosely = self._by_name.get(fold(text), [])
        values = [choice for choice in loosely if choice.value == text]
        labels = [choice for choice in loosely if choice.label == text]
        first, second = (labels, values) if labels_first else (values, labels)
        return first or second or loosely

    def hint(self, text: str) -> str:
        return nearest(text, (choice.label for choice in self.all))


async def choices_for(catalog: Catalog, object_type: ObjectType, definition: Property) -> Choices | None:
    """The values that a property can take. None if any will do, or if the key may not list them."""
    name = definition.name
    try:
        if name in PIPELINE_OF_STAGE:
            return Choices(
                Choice(stage["id"], stage.get("label") or stage["id"], pipeline=pipeline["id"])
                for pipeline in await catalog.pipelines(object_type)
                for stage in stages_of(pipeline)
            )
        if name in PIPELINE_OF_STAGE.values() and definition.type == "enumeration":
            pipelines = await catalog.pipelines(object_type)
            return Choices(Choice(each["id"], each.get("label") or each["id"]) for each in pipelines)
        if definition.type == "enumeration" and (
            definition.referenced_object_type == "OWNER" or name == "hubspot_owner_id"
        ):
            return Choices(map(_owner, await catalog.owners()))
    except RefusedError:
        return None
    if definition.type != "enumeration" or definition.external_options or not definition.options:
        return None
    return Choices(Choice(option.value, option.label or option.value) for option in definition.options)


def _owner(owner: Mapping[str, Any]) -> Choice:
    name = " ".join(filter(None, (owner.get("firstName"), owner.get("lastName"))))
    return Choice(str(owner["id"]), name or owner.get("email") or str(owner["id"]), owner.get("email"))
