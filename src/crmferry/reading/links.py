"""The rows of a links table, for some records."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from crmferry import tasks
from crmferry.errors import RefusedError, UnavailableError
from crmferry.hubspot import associations
from crmferry.hubspot.client import Client
from crmferry.hubspot.records import PAGE
from crmferry.hubspot.types import ObjectType
from crmferry.reading.by_id import read_by_id, some_of

Link = tuple[int, str, int, str, int, str | None]


class Unread(NamedTuple):
    reason: str
    id: int
    """One of the records whose links were not read."""


@dataclass
class LinkPage:
    rows: list[Link] = field(default_factory=list)
    answered: dict[str, set[int]] = field(default_factory=dict)
    """For each target table, the records whose links to it are all in `rows`. Of others nothing is known."""
    unread: dict[str, Unread] = field(default_factory=dict)
    """By target table."""

    @property
    def nbytes(self) -> int:
        return 200 * len(self.rows) + 60 * sum(map(len, self.answered.values()))


async def read_links(
    client: Client, source: ObjectType, wanted: Iterable[tuple[ObjectType, Sequence[int]]]
) -> LinkPage:
    """The links to each target type, from up to `associations.BATCH` records."""
    page = LinkPage()

    async def read(target: ObjectType, ids: Sequence[int]) -> None:
        try:
            found = await associations.read(client, source, target, ids)
            if left := [id_ for id_ in ids if id_ not in found]:
                found |= await associations.read(client, source, target, left)
            if left := await _still_there(client, source, [id_ for id_ in left if id_ not in found]):
                path = associations.call(source, target, "batch/read").path
                page.unread[target.table] = Unread(
                    f"HubSpot's answer to {path} leaves out {some_of(left)}.", left[0]
                )
        except (RefusedError, UnavailableError) as error:
            if isinstance(error, UnavailableError):
                await client.confirm()
            page.unread[target.table] = Unread(str(error), ids[0])
            return
        page.answered.setdefault(target.table, set()).update(found)
        page.rows += (
            (id_, target.table, end.id, kind.category, kind.type_id, kind.label)
            for id_, ends in found.items()
            for end in ends
            for kind in end.types
        )

    await tasks.gather(read(target, ids) for target, ids in wanted if ids)
    return page


async def _still_there(client: Client, object_type: ObjectType, ids: Sequence[int]) -> list[int]:
    """Some of these records, unless all have just left HubSpot, which is a good reason to give no links."""
    for batch in tasks.chunks(ids, PAGE):
        answer = await read_by_id(client, object_type, batch)
        if left := [id_ for id_ in batch if id_ not in answer.not_found and id_ not in answer.merged]:
            return left
    return []
