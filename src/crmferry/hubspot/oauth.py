"""OAuth: where a user consents, and an access token that is kept fresh."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import msgspec

from crmferry import runtime, tasks
from crmferry.errors import AuthenticationError, CrmferryError, RefusedError
from crmferry.hubspot import VERSION
from crmferry.hubspot.credentials import Credentials, Grant
from crmferry.secrecy import conceal

log = logging.getLogger(__name__)

_TOKEN = f"/oauth/{VERSION}/token"
# In seconds.
_EARLY = 300.0  # how long before it expires a token is replaced
_SHORTEST_USE = 0.5  # so that even a token with no life is used before the next is asked for
_PATIENCE = 15.0  # how long an interrupt waits for a refresh


class _Tokens(msgspec.Struct):
    access_token: str
    refresh_token: str | None = None
    expires_in: float = 1800
    scopes: list[str] | None = None

    def __post_init__(self) -> None:
        conceal(self.access_token, self.refresh_token or "")


class _Introspection(msgspec.Struct):
    scopes: list[str] | None = None


def authorize_url(
    api_url: str,
    client_id: str,
    redirect_uri: str,
    state: str,
    scopes: Sequence[str],
    optional: Sequence[str],
) -> str:
    """The consent page. An account that lacks one of `scopes` is refused; an `optional` one is left out."""
    hubspots_own = (urlsplit(api_url).hostname or "").endswith(".hubapi.com")
    query = {"client_id": client_id, "redirect_uri": redirect_uri, "state": state, "scope": " ".join(scopes)}
    if optional:
        query["optional_scope"] = " ".join(optional)
    site = "https://app.hubspot.com" if hubspots_own else api_url
    return f"{site}/oauth/authorize?{urlencode(query, quote_via=quote)}"


class AccessTokens:
    """Gives all of a run's calls one access token, and replaces it before it expires."""

    def __init__(
        self,
        credentials: Credentials,
        grant: Grant,
        post: Callable[[str, Mapping[str, str], type[Any]], Awaitable[Any]],
    ) -> None:
        self.grant = grant
        self._credentials = credentials
        self._post = post
        # The wall clock, since the loop's stands still while a laptop sleeps.
        self._clock = runtime.current().clock
        self._token = ""
        self._scopes: list[str] | None = None
        self._due = 0.0
        self._refreshing = asyncio.Lock()
        self._asking = False
        self._failure: CrmferryError | None = None

    async def current(self) -> str:
        earlier_failure = self._failure
        async with self._refreshing:
            if self._failure and self._failure is not earlier_failure:
                raise self._failure  # those who waited for a refresh share its fate
            if self._clock() >= self._due:
                try:
                    # An interrupt waits for the answer, which may hold the only refresh token that works.
                    await tasks.finish_if_begun(self._refresh(), lambda: self._asking, _PATIENCE)
                except CrmferryError as error:
                    self._failure = error
                    raise
            return self._token

    def discard(self, token: str) -> None:
        """HubSpot has refused this token. If it has been replaced meanwhile, there is nothing to do."""
        if token == self._token:
            self._due = 0.0

    async def redeem(self, code: str, redirect_uri: str) -> None:
        """Trade the code that the consent page gave for the first tokens."""
        conceal(code)
        self._use(await self._ask(grant_type="authorization_code", code=code, redirect_uri=redirect_uri))

    async def scopes(self) -> list[str] | None:
        token = await self.current()
        if self._scopes is not None:
            return self._scopes
        form = self._form(token=token, token_type_hint="access_token")
        found: _Introspection = await self._post(f"{_TOKEN}/introspect", form, _Introspection)
        return found.scopes

    async def _refresh(self) -> None:
        log.debug("Refreshing the access token")
        if (keeper := self._credentials.keeper) is None:
            self._use(await self._ask(grant_type="refresh_token", refresh_token=self.grant.refresh_token))
            return
        async with keeper.locked():
            # Another process may have spent the refresh token that this one knows.
            self.grant = kept = await tasks.off_loop(keeper.load)
            self._asking = True
            try:
                tokens = await self._ask(grant_type="refresh_token", refresh_token=kept.refresh_token)
                if self.grant != kept:
                    await tasks.off_loop(keeper.save, self.grant)
            finally:
                self._asking = False
        self._use(tokens)

    def _form(self, **fields: str) -> dict[str, str]:
        return {"client_id": self.grant.client_id, "client_secret": self.grant.client_secret, **fields}

    async def _ask(self, **fields: str) -> _Tokens:
        try:
            tokens: _Tokens = await self._post(_TOKEN, self._form(**fields), _Tokens)
        except RefusedError as error:
            # Left as a refusal, it would be blamed on the table or row whose call was waiting.
            raise AuthenticationError(self._advice(error)) from error
        self.grant = replace(self.grant, refresh_token=tokens.refresh_token or self.grant.refresh_token)
        return tokens

    def _use(self, tokens: _Tokens) -> None:
        self._token, self._scopes = tokens.access_token, tokens.scopes
        life = tokens.expires_in
        self._due = self._clock() + max(life - _EARLY, life / 2, _SHORTEST_USE)

    def _advice(self, error: RefusedError) -> str:
        codes = f"{error.body.get('status')} {error.body.get('error')}".lower()
        login = self._credentials.login_command
        if "client" in codes:
            return (
                "HubSpot does not accept the app's client id or secret. "
                f"Copy them again from the app's Auth page, and use them for {login}."
            )
        if self.grant.refresh_token and ("bad_refresh_token" in codes or "invalid_grant" in codes):
            otherwise = (
                "" if self._credentials.profile else " and unset HUBSPOT_REFRESH_TOKEN, or set a new one"
            )
            return (
                "HubSpot no longer accepts the refresh token: it was revoked, or the app was uninstalled. "
                f"Log in again with {login}{otherwise}."
            )
        return f"{error}. Log in again with {login}."
