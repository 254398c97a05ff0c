"""Remembers for a day what a credential was refused, since HubSpot asks that under 5% of calls be errors.

It is only a cache: without its file, everything is tried.
"""

import contextlib
import hashlib
from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path

import msgspec

from crmferry import runtime
from crmferry.errors import CrmferryError, RefusedError, ScopeError
from crmferry.files import private_file, replacing
from crmferry.hubspot.client import Client
from crmferry.hubspot.credentials import Credentials, Key

FORMAT = 1
_LIFE = timedelta(days=1)


class Refusal(msgspec.Struct):
    at: datetime
    message: str
    status: int
    needs: tuple[str, ...]
    """The scopes of the table that was refused, which tell it from others."""
    lacks: tuple[str, ...]
    granted: set[str] | None
    """The credential's scopes at the time, if HubSpot told them."""

    @classmethod
    async def of(cls, error: RefusedError, needs: tuple[str, ...], client: Client) -> "Refusal":
        lacks = error.scopes
        return cls(
            client.now(),
            str(error),
            error.status,
            needs,
            lacks,
            await client.granted_scopes() if lacks else None,
        )

    def error(self) -> RefusedError:
        message = (
            f"{self.message} That was at {self.at:%Y-%m-%d %H:%M} UTC. It is tried again a day later, "
            "or at once if you name the table or run `crmferry check`."
        )
        error = ScopeError(message, {}, self.lacks) if self.lacks else RefusedError(message, self.status, {})
        error.withheld = True
        return error


class _Stored(msgspec.Struct):
    format: int
    account_id: int
    refusals: dict[str, Refusal]


def _file(credentials: Credentials) -> Path:
    secret = credentials.secret
    holder = secret.token if isinstance(secret, Key) else f"{secret.client_id} {credentials.profile}"
    return (
        runtime.home("refusals")
        / f"{hashlib.sha256(f'{credentials.url} {holder}'.encode()).hexdigest()[:32]}.json"
    )


class Memory:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._file = _file(client.credentials)
        self._stored: _Stored | None = None

    def load(self) -> bool:
        """Whether anything is remembered."""
        with contextlib.suppress(OSError, ValueError):
            stored = msgspec.json.decode(self._file.read_bytes(), type=_Stored)
            self._stored = stored if stored.format == FORMAT else None
        return self._stored is not None

    async def standing(self, account_id: int) -> dict[str, Refusal]:
        """The refusals that there is no reason to doubt. A change of scopes is one."""
        stored, client = self._stored, self._client
        if stored is None or stored.account_id != account_id:
            return {}
        return {
            name: each
            for name, each in stored.refusals.items()
            if abs(client.now() - each.at) < _LIFE
            # Where HubSpot would not tell the scopes, asking again would be one more error.
            if each.granted is None or each.granted == await client.granted_scopes()
        }

    def save(self, account_id: int, refusals: Mapping[str, Refusal]) -> None:
        if dict(refusals) == (self._stored.refusals if self._stored else {}):
            return
        self._stored = _Stored(FORMAT, account_id, dict(refusals))
        with contextlib.suppress(OSError, CrmferryError), replacing(private_file(self._file)) as stream:
            stream.write(msgspec.json.encode(self._stored))

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            self._file.unlink()
