"""Figures, their targets, and the table that shows them."""

import operator
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

_HOLDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


class BenchmarkError(Exception):
    """A run failed or gave a wrong result, so its scenario has no figures."""


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BenchmarkError(f"{what}: expected {wanted}, found {found}.")


@dataclass(frozen=True, slots=True)
class Target:
    relation: Literal["at least", "at most", "under"]
    bound: float


@dataclass(frozen=True, slots=True)
class Figure:
    name: str
    value: float
    unit: str = ""
    target: Target | None = None

    @property
    def met(self) -> bool | None:
        return _HOLDS[self.target.relation](self.value, self.target.bound) if self.target else None


def markdown(figures: Iterable[Figure]) -> str:
    lines = ["| Figure | Measured | Target | Result |", "|---|--:|---|---|"]
    for each in figures:
        target = f"{each.target.relation} {_amount(each.target.bound, each.unit)}" if each.target else ""
        verdict = {True: "met", False: "**missed**", None: ""}[each.met]
        lines.append(f"| {each.name} | {_amount(each.value, each.unit)} | {target} | {verdict} |")
    return "\n".join(lines)


def _amount(value: float, unit: str) -> str:
    number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{number} {unit}".rstrip()
