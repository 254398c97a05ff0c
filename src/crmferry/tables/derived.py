"""Derived tables: those whose rows are worked out from records, such as `property_history`."""

import asyncio
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.schema import CREATED_AT, UPDATED_AT, Column
from crmferry.errors import RefusedError
from crmferry.hubspot.metadata import Property
from crmferry.hubspot.types import ObjectType
from crmferry.options.parsing import split_list
from crmferry.reading.pages import Page, Shape, dates_of
from crmferry.tables.definition import Definition
from crmferry.tables.names import builtin_tables, is_named
from crmferry.tables.request import ReadRequest

Allowed = Callable[[ObjectType], Awaitable[Sequence[Property]]]
"""Gives the properties of a type that may be fetched."""


@dataclass(frozen=True, eq=False)
class Derivation:
    """How one type's rows in a derived table are made."""

    definition: "Derived"
    type: ObjectType
    shape: Shape
    rows: Callable[[Sequence[Page]], pa.Table]

    @property
    def idle(self) -> bool:
        return self.definition.is_history and not self.shape.history


class Derived(Definition):
    """The table's first column says which type a row comes from, and its `id` which record."""

    kind = "events"
    optional = True
    is_history = False
    """Whether its rows are past values, as chosen by `--history`. HubSpot trims those, and a copy keeps them."""

    @property
    def type_column(self) -> Column:
        return self.table.columns[0]

    @abstractmethod
    def label(self, object_type: ObjectType) -> str:
        """What a type's rows have in the `type_column`."""

    @abstractmethod
    def takes(self, object_type: ObjectType, tables: Sequence[str]) -> bool:
        """Whether it has rows from this type, given the tables whose history is asked for."""

    @abstractmethod
    def derive(
        self, object_type: ObjectType, properties: Sequence[Property], history: Sequence[str]
    ) -> Derivation:
        """How to make a type's rows from no other properties than these."""

    def sources(self, object_type: ObjectType) -> dict[Column, list[str]]:
        """The properties that each column comes from, unless each row comes from one."""
        return {}

    async def derivations(
        self, catalog: Catalog, history: Sequence[str], allowed: Allowed, also: Sequence[str] = ()
    ) -> tuple[list[Derivation], dict[ObjectType, RefusedError]]:
        """One for each type that the key can read, and why it cannot read the others.

        The tables in `also` get one although no history of theirs is asked for.
        """
        tables = [pattern.partition(".")[0] for pattern in (*history, *also)]
        types = [each for each in await catalog.types() if self.takes(each, tables)]
        access = zip(types, await tasks.gather(map(catalog.access, types)), strict=True)
        refused = {each: found.refusal for each, found in access if found.refusal}

        async def derive(object_type: ObjectType) -> Derivation:
            return self.derive(object_type, await allowed(object_type), history)

        return await tasks.gather(derive(each) for each in types if each not in refused), refused

    async def read(self, request: ReadRequest) -> None:
        catalog, history = request.catalog, split_list(request.options.history)
        allowed = partial(catalog.readable_properties, sensitive=request.options.sensitive)
        derivations, refused = await self.derivations(catalog, history, allowed)
        if refused and not derivations:
            raise next(iter(refused.values()))

        def is_wanted(object_type: ObjectType) -> bool:
            return request.may_pass(self.type_column, self.label(object_type))

        async def consume(derivation: Derivation, pages: list[Page]) -> None:
            await request.deliver(await asyncio.to_thread(self._exported, derivation, pages))

        for each in filter(is_wanted, refused):
            by_wildcard = bool(history) and not is_named(each, history)
            tell = request.warn if by_wildcard and refused[each].withheld else request.fall_short
            tell(f"{each.table} is left out. {refused[each]}")
        for derivation in derivations:
            if not derivation.idle and is_wanted(derivation.type):
                await request.read(
                    request.scan(derivation.type, derivation.shape), partial(consume, derivation)
                )

    def _exported(self, derivation: Derivation, pages: list[Page]) -> pa.Table:
        rows = derivation.rows(pages)
        if self.dated:
            for column, times in zip((CREATED_AT, UPDATED_AT), dates_of(pages), strict=True):
                rows = rows.append_column(column.name, times)
        return rows


def derived_tables() -> list[Derived]:
    return Derived.among(builtin_tables())
