"""Property definitions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ..wire import Json
from .object_types import ObjectType

FIELD_TYPES = {
    "string": "text",
    "phone_number": "phonenumber",
    "number": "number",
    "datetime": "date",
    "date": "date",
    "bool": "booleancheckbox",
    "enumeration": "select",
    "json": "text",
    "object_coordinates": "text",
}
SENSITIVITIES = ("non_sensitive", "sensitive", "highly_sensitive")

Options = Mapping[str, str] | Iterable[str | tuple[str, str]]
"""Values alone, or values with their labels."""


@dataclass(frozen=True, slots=True)
class Property:
    name: str
    type: str = "string"
    label: str = ""
    field_type: str = ""
    options: Mapping[str, str] = field(default_factory=dict)
    sensitivity: str = "non_sensitive"
    calculated: bool = False
    """The flag as served. HubSpot leaves it false on many computed properties: see `computed`."""
    formula: str | None = None
    unique: bool = False
    read_only: bool = False
    hidden: bool = False
    external_options: bool = False
    references: str | None = None
    built_in: bool = True
    group: str | None = None

    @property
    def computed(self) -> bool:
        return self.calculated or self.field_type.startswith("calculation_")

    @property
    def ticks(self) -> bool:
        return self.field_type == "calculation_read_time"

    @property
    def writable(self) -> bool:
        return not (self.read_only or self.computed)

    def definition(self, owner: ObjectType) -> Json:
        served: Json = {
            "name": self.name,
            "label": self.label or label_for(self.name),
            "description": "",
            "type": self.type,
            "fieldType": self.field_type or FIELD_TYPES.get(self.type, "text"),
            "groupName": self.group or f"{owner.singular}information",
            "options": [
                {"label": label, "value": value, "displayOrder": position, "hidden": False}
                for position, (value, label) in enumerate(self.options.items())
            ],
            "displayOrder": -1,
            "calculated": self.calculated,
            "externalOptions": self.external_options,
            "hasUniqueValue": self.unique,
            "hidden": self.hidden,
            "formField": self.writable and not self.hidden,
            "dataSensitivity": self.sensitivity,
            "modificationMetadata": {
                "archivable": not self.built_in,
                "readOnlyDefinition": self.built_in,
                "readOnlyValue": not self.writable,
            },
        }
        served |= {"hubspotDefined": True} if self.built_in else {"archived": False}
        if self.formula:
            served["calculationFormula"] = self.formula
        if self.references:
            served["referencedObjectType"] = self.references
        return served


def label_for(name: str) -> str:
    return name.removeprefix("hs_").replace("_", " ").title()


def labelled(options: Options) -> dict[str, str]:
    if isinstance(options, Mapping):
        return dict(options)
    return dict((each, label_for(each)) if isinstance(each, str) else each for each in options)


def system_properties(owner: ObjectType) -> list[Property]:
    """The properties that HubSpot itself keeps on every type."""
    return [
        Property("hs_object_id", "number", "Record ID", read_only=True),
        Property(owner.created, "datetime", "Create Date", read_only=True),
        Property(owner.modified, "datetime", "Last Modified Date", read_only=True),
        Property(
            "hs_merged_object_ids",
            "enumeration",
            "Merged Record IDs",
            "checkbox",
            read_only=True,
            hidden=True,
        ),
    ]
