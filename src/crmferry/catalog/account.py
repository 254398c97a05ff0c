"""What one account has and one key may read. Each answer is fetched once, when first needed."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Container, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar

from crmferry import tasks
from crmferry.catalog import names
from crmferry.catalog.names import Entry
from crmferry.errors import RefusedError, ScopeError, UnavailableError, UsageError, nearest
from crmferry.hubspot import associations, lists, metadata, records
from crmferry.hubspot.account import Account, identify
from crmferry.hubspot.associations import LinkType
from crmferry.hubspot.client import Client
from crmferry.hubspot.metadata import Property
from crmferry.hubspot.types import BUILT_IN, ObjectType
from crmferry.spelling import is_wildcard, matches

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Access:
    refusal: RefusedError | None = None
    has_records: bool = False


class Catalog:
    def __init__(self, client: Client, expected_account: int | None = None) -> None:
        self.client = client
        self._expected_account = expected_account
        self.customs_refusal: RefusedError | None = None
        self._known: dict[Hashable, Any] = {}
        self._asking: defaultdict[Hashable, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def once(self, key: Hashable, fetch: Callable[[], Awaitable[T]]) -> T:
        async with self._asking[key]:
            if key not in self._known:
                try:
                    self._known[key] = await fetch()
                except RefusedError as refusal:
                    self._known[key] = refusal
        known: T | RefusedError = self._known[key]
        if isinstance(known, RefusedError):
            raise known.with_traceback(None)
        return known

    async def account(self) -> Account:
        return await self.once("account", partial(identify, self.client, self._expected_account))

    async def types(self) -> list[ObjectType]:
        async def fetch() -> list[ObjectType]:
            try:
                return [*BUILT_IN, *await metadata.custom_types(self.client)]
            except RefusedError as error:
                self.customs_refusal = error
                return list(BUILT_IN)

        return await self.once("types", fetch)

    def forget(self, key: Hashable) -> None:
        """Have an answer fetched again when it is next needed."""
        self._known.pop(key, None)

    async def entries(self) -> list[Entry]:
        return names.entries_for(await self.types())

    async def find(self, pattern: str, flag: str) -> list[Entry]:
        """The tables that a name or wildcard means."""
        if not is_wildcard(pattern) and not names.is_custom(pattern):
            # A built-in name needs no call.
            built_in = [entry for entry in names.entries_for(BUILT_IN) if names.means(pattern, entry)]
            if built_in:
                return built_in
        entries = await self.entries()
        if self.customs_refusal and names.is_custom(pattern) and not is_wildcard(pattern):
            raise self.customs_refusal
        return names.find(pattern, entries, flag)

    async def one(self, name: str) -> Entry:
        """The one table that a name means."""
        found = await self.find(name, "")
        if len(found) != 1:
            some = ", ".join(entry.name for entry in found) or "no table"
            raise UsageError(f"{name!r} means {some}. Name exactly one table.")
        return found[0]

    async def type_of(self, table: str) -> ObjectType:
        entry = await self.one(table)
        assert isinstance(entry, names.Objects)
        return entry.type

    async def choose(
        self, include: Sequence[str], exclude: Sequence[str], events: Container[str] = ()
    ) -> dict[Entry, bool]:
        """The tables to read, each with whether it was asked for by name.

        Of the records of events, a wildcard chooses only those in `events`.
        """
        chosen: dict[Entry, bool] = {}
        for pattern in include or ["*"]:
            for entry in await self.find(pattern, "--tables"):
                if isinstance(entry, names.Events) and is_wildcard(pattern) and entry.name not in events:
                    continue
                chosen[entry] = chosen.get(entry, False) or not is_wildcard(pattern)
        for pattern in exclude:
            await self.types()  # which settles `customs_refusal`
            if not (self.customs_refusal and names.is_custom(pattern)):
                for entry in await self.find(pattern, "--exclude"):
                    chosen.pop(entry, None)
        return chosen

    async def check_property(
        self,
        pattern: str,
        flag: str,
        also: Mapping[str, Sequence[str]] | None = None,
        *,
        only_numbers: bool = False,
    ) -> None:
        """Refuse a `table.property` pattern that means nothing. `also` has further valid names, by table."""
        table, dot, column = pattern.partition(".")
        if not (table and dot and column):
            raise UsageError(f"{flag}: name the table too, as in contacts.{pattern} or *.{pattern}.")
        found = [entry.type for entry in await self.find(table, flag) if isinstance(entry, names.Objects)]
        readable = await self.readable(found)
        candidates: list[str] = []
        for lookup in (self.properties, self.sensitive_properties):
            for each, definitions in zip(readable, await tasks.gather(map(lookup, readable)), strict=True):
                candidates += (one.name for one in definitions if one.type == "number" or not only_numbers)
                candidates += (also or {}).get(each.table, ())
            if (found and not readable) or any(matches(column, name) for name in candidates):
                return
        what = "number" if only_numbers else "property"
        raise UsageError(f"{flag}: no {what} matches {pattern!r}. {nearest(column, candidates)}")

    async def _of_type(self, object_type: ObjectType, call: Awaitable[T]) -> T:
        """One type that keeps failing counts as refused, so that it does not hold up all the others."""
        try:
            return await call
        except UnavailableError as error:
            await identify(self.client)  # if HubSpot is down altogether, this ends the run
            log.warning("%s cannot be read now, nor can the links to it. %s", object_type.table, error)
            raise RefusedError(str(error), HTTPStatus.SERVICE_UNAVAILABLE, {}) from error

    async def access(self, object_type: ObjectType) -> Access:
        """Scopes, tiers and switched-off types cannot be looked up, so one record is asked for."""

        async def fetch() -> Access:
            try:
                page = await self._of_type(object_type, records.list_ids(self.client, object_type, limit=1))
            except RefusedError as error:
                return Access(refusal=error)
            return Access(has_records=bool(page.results))

        return await self.once(("access", object_type.id), fetch)

    def saw_records(self, object_type: ObjectType) -> None:
        self._known["access", object_type.id] = Access(has_records=True)

    async def readable(self, types: Sequence[ObjectType]) -> list[ObjectType]:
        access = await tasks.gather(map(self.access, types))
        return [each for each, found in zip(types, access, strict=True) if not found.refusal]

    async def readable_types(self) -> list[ObjectType]:
        return await self.readable(await self.types())

    async def properties(self, object_type: ObjectType, sensitivity: str | None = None) -> list[Property]:
        async def fetch() -> list[Property]:
            try:
                return await self._of_type(
                    object_type, metadata.properties(self.client, object_type, sensitivity)
                )
            except RefusedError as error:
                if sensitivity is None or error.status == HTTPStatus.SERVICE_UNAVAILABLE:
                    raise
                return []  # only Enterprise accounts have any

        return await self.once(("properties", object_type.id, sensitivity), fetch)

    async def created_property(self, object_type: ObjectType) -> str:
        """Some types are documented with one name for it, and seen with the other."""
        defined = {each.name for each in await self.properties(object_type)}
        return object_type.created if object_type.created in defined else "createdate"

    async def sensitive_properties(self, object_type: ObjectType) -> list[Property]:
        levels = await tasks.gather(self.properties(object_type, level) for level in metadata.SENSITIVITIES)
        return [definition for level in levels for definition in level]

    async def readable_sensitive(self, object_type: ObjectType) -> tuple[list[Property], list[str]]:
        """The sensitive properties that the key may read, and the scopes that it lacks for the rest."""
        readable, lacking = [], []
        for level in metadata.SENSITIVITIES:
            if definitions := await self.properties(object_type, level):
                # Naming even one without its scope fails the whole call.
                probe = partial(records.list_page, self.client, object_type, [definitions[0].name], None, 1)
                try:
                    await self.once(("sensitive", object_type.id, level), probe)
                    readable += definitions
                except ScopeError:
                    lacking.append(metadata.sensitive_scope(object_type, level))
        return readable, lacking

    async def link_types(self, source: ObjectType, target: ObjectType) -> list[LinkType]:
        fetch = partial(associations.link_types, self.client, source, target)
        return await self.once(("link_types", source.id, target.id), fetch)

    async def can_link(self, one: ObjectType, other: ObjectType) -> bool:
        """HubSpot has no list of the pairs, so each is asked about, in one direction."""
        if (declared := one.declares_link(other)) is not None:
            return declared
        source, target = sorted((one, other), key=lambda each: each.id)
        try:
            return one.linkable and other.linkable and bool(await self.link_types(source, target))
        except RefusedError:
            return False

    async def pipelines(self, object_type: ObjectType) -> list[dict[str, Any]]:
        return await self.once(
            ("pipelines", object_type.id), partial(metadata.pipelines, self.client, object_type)
        )

    async def owners(self) -> list[dict[str, Any]]:
        return await self.once("owners", partial(metadata.owners, self.client))

    async def lists(self) -> list[dict[str, Any]]:
        return await self.once("lists", partial(lists.lists, self.client))

    async def forms(self) -> list[dict[str, Any]]:
        return await self.once("forms", partial(metadata.forms, self.client))

    async def subscription_types(self) -> list[dict[str, Any]]:
        return await self.once("subscription_types", partial(metadata.subscription_types, self.client))
