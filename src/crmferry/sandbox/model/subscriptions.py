"""Who has subscribed to which email. The key is an address, which need not be a contact's."""

from typing import Literal, NamedTuple

from .locking import locked
from .store import RecordStore

State = Literal["SUBSCRIBED", "UNSUBSCRIBED", "NOT_SPECIFIED"]


class Status(NamedTuple):
    state: State = "NOT_SPECIFIED"
    at: int = 0
    legal_basis: str | None = None
    explanation: str | None = None


class SubscriptionStore:
    def __init__(self, store: RecordStore) -> None:
        self.lock = store.lock
        self._store = store
        self._statuses: dict[tuple[str, int], Status] = {}
        self._opted_out: dict[tuple[str, int], int] = {}

    @locked
    def status(self, email: str, subscription_id: int) -> Status:
        """The status of this subscription alone; `unsubscribed_from_all` is kept apart."""
        return self._statuses.get((email.lower(), subscription_id), Status())

    @locked
    def set(
        self,
        email: str,
        subscription_id: int,
        state: State,
        legal_basis: str | None = None,
        explanation: str | None = None,
    ) -> None:
        self._statuses[email.lower(), subscription_id] = Status(
            state, self._store.now(), legal_basis, explanation
        )
        self._mirror(email, f"hs_email_optout_{subscription_id}", state == "UNSUBSCRIBED")

    @locked
    def unsubscribed_from_all(self, email: str, business_unit: int = 0) -> int | None:
        """Since when, if at all."""
        return self._opted_out.get((email.lower(), business_unit))

    @locked
    def unsubscribe_all(self, email: str, business_unit: int = 0) -> None:
        self._opted_out.setdefault((email.lower(), business_unit), self._store.now())
        self._mirror(email, "hs_email_optout", True)

    @locked
    def lift_unsubscribe_all(self, email: str, business_unit: int = 0) -> None:
        self._opted_out.pop((email.lower(), business_unit), None)
        self._mirror(email, "hs_email_optout", False)

    def _mirror(self, email: str, name: str, opted_out: bool) -> None:
        """A contact's properties show an opt-out, but cannot show an opt-in."""
        contacts = self._store.tables["contacts"]
        contact = contacts.holder("email", email, case_sensitive=False)
        if contact is None or name not in contacts.properties:
            return
        if opted_out != (contacts.value(contacts.rows[contact], name) == "true"):
            self._store.update("contacts", contact, {name: "true" if opted_out else ""}, source="EMAIL")
