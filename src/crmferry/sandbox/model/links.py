"""Associations: which pairs of types can be linked, under which labels, and the links themselves."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, product

from ..wire import Json
from .object_types import ACTIVITIES

BUILT_IN = "HUBSPOT_DEFINED"
CUSTOM = "USER_DEFINED"

_MAIN = ("contacts", "companies", "deals", "tickets")

# The ids of the plain link, there and back, to contacts, companies, deals, tickets and leads.
_KNOWN_IDS: dict[str, tuple[tuple[int, int] | None, ...]] = {
    "contacts": ((449, 449), (279, 280), (4, 3), (15, 16), (609, 608)),
    "companies": (None, (450, 450), (342, 341), (340, 339), (611, 610)),
    "deals": (None, None, (451, 451), (27, 28), (1038, 1037)),
    "tickets": (None, None, None, (452, 452)),
    "calls": ((194, 193), (182, 181), (206, 205), (220, 219), (597, 596)),
    "emails": ((198, 197), (186, 185), (210, 209), (224, 223), (599, 598)),
    "meetings": ((200, 199), (188, 187), (212, 211), (226, 225), (601, 600)),
    "notes": ((202, 201), (190, 189), (214, 213), (228, 227), (855, 854)),
    "tasks": ((204, 203), (192, 191), (216, 215), (230, 229), (647, 646)),
    "communications": ((81, 82), (87, 88), (85, 86), (83, 84), (603, 602)),
    "postal_mail": ((453, 454), (459, 460), (457, 458), (455, 456)),
    "quotes": ((69, 70), (71, 72), (64, 63)),
    "line_items": (None, None, (20, 19)),
}
_MORE_IDS = (("quotes", "line_items", 67, 68), ("tasks", "quotes", 218, 217))
# These pairs exist too, but their ids are the sandbox's own.
_OTHER_PAIRS = (
    *product(_MAIN, ["orders"]),
    *product(_MAIN[:3], ["invoices", "commerce_payments", "subscriptions", "feedback_submissions"]),
    *product(ACTIVITIES, ["orders", "appointments", "courses", "listings", "services"]),
)
_PRIMARIES = (
    ("contacts", "companies", 1, 2, "Contact with Primary Company"),
    ("deals", "companies", 5, 6, "Deal with Primary Company"),
    ("tickets", "companies", 26, 25, "Ticket with Primary Company"),
    ("leads", "contacts", 578, 579, "Lead with Primary Contact"),
)


@dataclass(eq=False, slots=True)
class AssociationType:
    category: str
    type_id: int
    label: str | None
    primary: bool = False
    """A record has at most one link of such a type."""
    inverse: "AssociationType" = field(init=False, repr=False)

    def definition(self) -> Json:
        return {"category": self.category, "typeId": self.type_id, "label": self.label}


class Pair:
    """The links from one type to another. Every change is mirrored in the opposite pair."""

    def __init__(self) -> None:
        self.types: list[AssociationType] = []
        self.links: defaultdict[int, dict[int, tuple[AssociationType, ...]]] = defaultdict(dict)
        self.opposite = self

    @property
    def plain(self) -> AssociationType:
        return self.types[0]

    @property
    def primary(self) -> AssociationType | None:
        return next((each for each in self.types if each.primary or each.inverse.primary), None)

    def labelled(self, label: str) -> AssociationType | None:
        return next((each for each in self.types if each.label == label), None)

    def define(self, there: AssociationType, back: AssociationType) -> AssociationType:
        if self.opposite is self and there.type_id == back.type_id:
            back = there
        there.inverse, back.inverse = back, there
        self.types.append(there)
        if back is not there:
            self.opposite.types.append(back)
        return there

    def between(self, from_id: int, to_id: int) -> tuple[AssociationType, ...]:
        return self.links.get(from_id, {}).get(to_id, ())

    def put(self, from_id: int, to_id: int, types: Iterable[AssociationType]) -> None:
        """Link two records by the plain type and exactly these others."""
        chosen = tuple(dict.fromkeys((*types, self.plain)))
        for each in chosen:
            if each.primary:
                self._demote(from_id, each)
            elif each.inverse.primary:
                self.opposite._demote(to_id, each.inverse)
        self._store(from_id, to_id, chosen)

    def remove(self, from_id: int, to_id: int) -> None:
        self.links[from_id].pop(to_id, None)
        self.opposite.links[to_id].pop(from_id, None)

    def detach(self, from_id: int) -> dict[int, tuple[AssociationType, ...]]:
        """Remove all of a record's links, and return them."""
        links = self.links.pop(from_id, {})
        for to_id in links:
            self.opposite.links[to_id].pop(from_id, None)
        return links

    def move(self, old_id: int, new_id: int) -> None:
        """Hand one record's links to another, which keeps its own primary."""
        has_primary = any(each.primary for types in self.links[new_id].values() for each in types)
        for to_id, types in self.detach(old_id).items():
            if self.opposite is not self or to_id not in (old_id, new_id):
                kept = [each for each in types if not (each.primary and has_primary)]
                self.put(new_id, to_id, [*self.between(new_id, to_id), *kept])

    def _demote(self, from_id: int, primary: AssociationType) -> None:
        for to_id, types in self.links[from_id].items():
            if primary in types:
                self._store(from_id, to_id, tuple(each for each in types if each is not primary))

    def _store(self, from_id: int, to_id: int, types: tuple[AssociationType, ...]) -> None:
        self.links[from_id][to_id] = types
        self.opposite.links[to_id][from_id] = tuple(each.inverse for each in types)


class Graph:
    def __init__(self) -> None:
        self.pairs: dict[tuple[str, str], Pair] = {}
        # These collide with built-in ids, as in HubSpot: an id means nothing without its category.
        self._custom_ids = count(1)
        for name, row in _KNOWN_IDS.items():
            for other, ids in zip((*_MAIN, "leads"), row, strict=False):
                if ids:
                    self._open(name, other, BUILT_IN, *ids)
        for name, other, there, back in _MORE_IDS:
            self._open(name, other, BUILT_IN, there, back)
        for position, (name, other) in enumerate(_OTHER_PAIRS):
            self._open(name, other, BUILT_IN, 2000 + 2 * position, 2001 + 2 * position)
        for name, other, there, back, label in _PRIMARIES:
            primary = AssociationType(BUILT_IN, there, "Primary", primary=True)
            self.pairs[name, other].define(primary, AssociationType(BUILT_IN, back, label))
        self.pairs["companies", "companies"].define(
            AssociationType(BUILT_IN, 13, "Child Company"), AssociationType(BUILT_IN, 14, "Parent Company")
        )

    def pair(self, name: str, other: str) -> Pair:
        if (name, other) not in self.pairs:
            raise ValueError(f"HubSpot cannot link {name} to {other}.")
        return self.pairs[name, other]

    def starting_at(self, name: str) -> Iterator[tuple[str, Pair]]:
        return ((other, pair) for (start, other), pair in self.pairs.items() if start == name)

    def add_pair(self, name: str, other: str) -> None:
        self._open(name, other, CUSTOM, *self._new_ids(name, other))

    def add_label(self, name: str, other: str, label: str) -> AssociationType:
        pair = self.pair(name, other)
        if existing := pair.labelled(label):
            return existing
        there, back = self._new_ids(name, other)
        return pair.define(AssociationType(CUSTOM, there, label), AssociationType(CUSTOM, back, label))

    def remove_type(self, name: str) -> None:
        self.pairs = {ends: pair for ends, pair in self.pairs.items() if name not in ends}

    def _new_ids(self, name: str, other: str) -> tuple[int, int]:
        there = next(self._custom_ids)
        return there, there if name == other else next(self._custom_ids)

    def _open(self, name: str, other: str, category: str, there: int, back: int) -> None:
        pair = self.pairs[name, other] = Pair()
        if name != other:
            pair.opposite = self.pairs[other, name] = Pair()
            pair.opposite.opposite = pair
        pair.define(AssociationType(category, there, None), AssociationType(category, back, None))
