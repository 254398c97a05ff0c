"""Where a refresh token is kept when HubSpot replaces it."""

import hashlib
import logging
from contextlib import AbstractAsyncContextManager

from crmferry import runtime
from crmferry.errors import CrmferryError, UsageError
from crmferry.hubspot.credentials import Grant
from crmferry.profiles import store
from crmferry.profiles.store import Saved, Slot

log = logging.getLogger(__name__)


class ProfileKeeper:
    def __init__(self, name: str, saved: Saved) -> None:
        self._name = name
        self._slot = store.profile(name)
        self._saved = saved

    def locked(self) -> AbstractAsyncContextManager[None]:
        return self._slot.locked()

    def load(self) -> Grant:
        saved, before = self._slot.read(), self._saved
        if saved and (saved.api_url, saved.account_id) == (before.api_url, before.account_id):
            self._saved = saved
            if isinstance(grant := self._slot.secret(saved), Grant):
                return grant
        raise UsageError(f"The profile {self._name} was removed or replaced during this run. Run it again.")

    def save(self, grant: Grant) -> None:
        try:
            self._saved = self._slot.update(self._saved, grant)
        except CrmferryError as error:
            raise CrmferryError(
                f"HubSpot replaced the refresh token, and the new one could not be saved. {error} "
                f"If the old one is then refused, run `crmferry login --oauth --profile {self._name}`."
            ) from error


class VariablesKeeper:
    """A variable cannot be changed, so its token's successor is filed under a hash of it."""

    def __init__(self, grant: Grant, url: str) -> None:
        digest = hashlib.sha256(f"{url} {grant.client_id} {grant.refresh_token}".encode()).hexdigest()
        self._slot = Slot(
            runtime.home("refresh-tokens") / f"{digest[:32]}.json",
            "Delete it, and set HUBSPOT_REFRESH_TOKEN to a new token.",
        )
        self._grant = grant
        self._url = url
        self._unsaved = False

    def locked(self) -> AbstractAsyncContextManager[None]:
        return self._slot.locked()

    def load(self) -> Grant:
        saved = None if self._unsaved else self._slot.read()
        if saved and isinstance(kept := self._slot.secret(saved), Grant):
            return Grant(self._grant.client_id, self._grant.client_secret, kept.refresh_token)
        return self._grant

    def save(self, grant: Grant) -> None:
        self._grant = grant
        successor = Grant(grant.client_id, "", grant.refresh_token)
        try:
            if saved := self._slot.read():
                self._slot.update(saved, successor)
            else:
                # Variables are for unattended jobs, which cannot count on a keyring.
                self._slot.create(successor, self._url, None, keyring=False)
                log.warning(
                    "HubSpot replaced HUBSPOT_REFRESH_TOKEN. Its successor is in %s: keep that between runs.",
                    self._slot.path,
                )
            self._unsaved = False
        except CrmferryError as error:
            self._unsaved = True
            log.warning(
                "HubSpot replaced HUBSPOT_REFRESH_TOKEN, so the next run may need a new one. %s", error
            )
