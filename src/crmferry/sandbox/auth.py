"""Who is calling, and with which scopes: the account's key, or a token of its one OAuth app."""

import re
from collections.abc import Callable, Set
from dataclasses import dataclass
from random import Random
from uuid import UUID

from .wire import ApiError, Request

APP_ID = 7
USER_ID = 9
_TOKEN = re.compile(r"pat-[a-z]{2}\d-[0-9a-f-]{36}|access-[0-9a-f]+")


@dataclass(frozen=True, slots=True)
class IssuedGrant:
    scopes: frozenset[str]
    expires_at: float


class OAuthApp:
    """The app's settings, which tests may change, and the tokens given out so far."""

    def __init__(self, random: Random, clock: Callable[[], float]) -> None:
        self.client_id = "sandbox-client-id"
        self.client_secret = "sandbox-client-secret"
        self.redirect_uris: set[str] | None = None
        """The registered addresses; None accepts any that HubSpot would let an app register."""
        self.required_scopes = {"oauth", "crm.objects.contacts.read"}
        self.optional_scopes: set[str] = set()
        self.lifetime = 1800
        self.user_consents = True
        self.may_edit_associations = True
        """False makes it a user-level app whose user lacks that permission."""
        self.codes: dict[str, tuple[frozenset[str], str]] = {}
        self.access_tokens: dict[str, IssuedGrant] = {}
        self.refresh_tokens: dict[str, frozenset[str]] = {}
        self._random = random
        self._clock = clock

    def scope_mismatch(self, scope: Set[str], optional_scope: Set[str]) -> str | None:
        """Why an install that asks for these is blocked, if it is."""
        for wrong, reason in (
            (self.required_scopes - scope, "missing from scope"),
            (scope - self.required_scopes, "not required by the app"),
            (optional_scope - self.optional_scopes, "not optional for the app"),
        ):
            if wrong:
                return f"{' '.join(sorted(wrong))} {reason}"
        return None

    def new_code(self, scopes: Set[str], redirect_uri: str) -> str:
        code = self._secret("code")
        self.codes[code] = (frozenset(scopes), redirect_uri)
        return code

    def new_access_token(self, scopes: Set[str]) -> str:
        token = self._secret("access")
        self.access_tokens[token] = IssuedGrant(frozenset(scopes), self._clock() + self.lifetime)
        return token

    def new_refresh_token(self, scopes: Set[str]) -> str:
        token = self._secret("refresh")
        self.refresh_tokens[token] = frozenset(scopes)
        return token

    def expire_access_tokens(self) -> None:
        for token, grant in list(self.access_tokens.items()):
            self.access_tokens[token] = IssuedGrant(grant.scopes, min(grant.expires_at, self._clock()))

    def revoke(self) -> None:
        """The user uninstalls the app."""
        self.access_tokens.clear()
        self.refresh_tokens.clear()

    def _secret(self, kind: str) -> str:
        return f"{kind}-{self._random.randbytes(self._random.randint(16, 32)).hex()}"


class Authority:
    def __init__(self, seed: int, portal_id: int, scopes: set[str], clock: Callable[[], float]) -> None:
        random = Random(f"{seed} {portal_id} access")
        # The region is one that HubSpot lacks, so that no secret scanner takes this for a real key.
        self.token = f"pat-sb1-{UUID(int=random.getrandbits(128), version=4)}"
        self.scopes = scopes
        self.oauth = OAuthApp(random, clock)
        self._clock = clock

    def is_malformed(self, request: Request) -> bool:
        """Whether the request has a token that is neither known nor shaped like one."""
        token = request.headers.get("authorization", "").partition(" ")[2]
        return token not in ("", self.token) and not _TOKEN.fullmatch(token)

    def authenticate(self, request: Request) -> bool:
        """Give the request its scopes, or raise a 401. Returns whether it came by OAuth."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        bearer = scheme.lower() == "bearer"
        if bearer and token == self.token:
            request.scopes = self.scopes
            return False
        grant = self.oauth.access_tokens.get(token) if bearer else None
        if grant is None:
            message = "Authentication credentials not found. This API supports OAuth 2.0 authentication."
            raise ApiError(401, message, "INVALID_AUTHENTICATION")
        if (overdue := self._clock() - grant.expires_at) >= 0:
            message = f"The OAuth token used to make this call expired {int(overdue)} second(s) ago."
            raise ApiError(401, message, "EXPIRED_AUTHENTICATION")
        request.scopes = grant.scopes & self.scopes
        request.may_edit_associations = self.oauth.may_edit_associations
        return True
