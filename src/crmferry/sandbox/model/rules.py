"""The rules that an admin can set on one object type."""

import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Requirement(NamedTuple):
    """`name` must be set: on create if `when` is None, else whenever that property is written."""

    name: str
    when: str | None
    equals: str | None


class Format(NamedTuple):
    name: str
    rule: Literal["REGEX", "MAX_LENGTH"]
    argument: str

    def accepts(self, value: str) -> bool:
        if self.rule == "REGEX":
            return re.fullmatch(self.argument, value) is not None
        return len(value) <= int(self.argument)


@dataclass(slots=True)
class Rules:
    requirements: list[Requirement] = field(default_factory=list)
    formats: list[Format] = field(default_factory=list)
    most_records: int | None = None
