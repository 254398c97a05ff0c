"""Lists and their members."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import count

from .locking import locked
from .store import RecordStore


@dataclass(slots=True)
class RecordList:
    id: int
    name: str
    object_type: str
    processing_type: str
    created_at: int
    joined: dict[int, int] = field(default_factory=dict)
    """When each record joined, under the id that it had then."""


class ListStore:
    """Joining or leaving a list moves no date: neither the record's nor the list's."""

    def __init__(self, store: RecordStore) -> None:
        self.lock = store.lock
        self._store = store
        self._lists: dict[int, RecordList] = {}
        self._ids = count(5)

    @locked
    def all(self) -> dict[int, RecordList]:
        return {each.id: each for each in self._lists.values() if each.object_type in self._store.tables}

    @locked
    def create(
        self,
        name: str,
        object_type: str = "contacts",
        processing_type: str = "MANUAL",
        members: Iterable[int] = (),
        at: int | None = None,
    ) -> int:
        at = self._store.now() if at is None else at
        made = RecordList(
            next(self._ids), name, self._store.table(object_type).type.name, processing_type, at
        )
        self._lists[made.id] = made
        self.add(made.id, members, at)
        return made.id

    @locked
    def rename(self, list_id: int, name: str) -> None:
        self._lists[list_id].name = name

    @locked
    def delete(self, list_id: int) -> None:
        del self._lists[list_id]

    @locked
    def add(self, list_id: int, record_ids: Iterable[int], at: int | None = None) -> None:
        chosen = self._lists[list_id]
        table = self._store.table(chosen.object_type)
        at = self._store.now() if at is None else at
        for record_id in record_ids:
            chosen.joined.setdefault(table.live(record_id).id, at)

    @locked
    def remove(self, list_id: int, record_ids: Iterable[int]) -> None:
        chosen, leaving = self._lists[list_id], set(record_ids)
        resolve = self._store.table(chosen.object_type).resolve
        chosen.joined = {each: at for each, at in chosen.joined.items() if resolve(each) not in leaving}

    @locked
    def members(self, list_id: int) -> dict[int, int]:
        """The live members in order of id, each with the time it joined. A merge hands membership on."""
        chosen = self._lists[list_id]
        table = self._store.table(chosen.object_type)
        current = {table.resolve(each): at for each, at in reversed(chosen.joined.items())}
        return {each: current[each] for each in sorted(current) if each in table.rows}
