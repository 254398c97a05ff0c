"""Form submissions."""

from bisect import insort
from collections import defaultdict
from collections.abc import Mapping, Set
from itertools import count
from uuid import NAMESPACE_URL, uuid5

from ..wire import Json
from .locking import locked
from .store import RecordStore


class Submissions:
    def __init__(self, store: RecordStore) -> None:
        self.lock = store.lock
        self._store = store
        self._by_form: defaultdict[str, list[Json]] = defaultdict(list)
        self._numbers = count()

    @locked
    def of(self, form_id: str) -> list[Json]:
        """As served: newest first."""
        return self._by_form[form_id][::-1]

    @locked
    def add(
        self,
        form_id: str,
        values: Mapping[str, str],
        at: int | None = None,
        page_url: str = "https://example.com/contact",
    ) -> str:
        """Returns the conversion id."""
        conversion_id = str(uuid5(NAMESPACE_URL, f"{form_id}/{next(self._numbers)}"))
        submission: Json = {
            "conversionId": conversion_id,
            "submittedAt": self._store.now() if at is None else at,
            "pageUrl": page_url,
            "values": [
                {"name": name, "value": value, "objectTypeId": "0-1"} for name, value in values.items()
            ],
        }
        insort(self._by_form[form_id], submission, key=lambda each: each["submittedAt"])
        return conversion_id

    @locked
    def remove_from(self, addresses: Set[str]) -> None:
        def is_theirs(submission: Json) -> bool:
            fields = submission["values"]
            return any(each["name"] == "email" and each["value"].lower() in addresses for each in fields)

        for submissions in self._by_form.values():
            submissions[:] = (each for each in submissions if not is_theirs(each))

    @locked
    def remove(self, form_id: str, conversion_id: str) -> None:
        self._by_form[form_id] = [
            each for each in self._by_form[form_id] if each["conversionId"] != conversion_id
        ]
