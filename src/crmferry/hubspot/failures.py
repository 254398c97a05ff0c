"""Turns HubSpot's error answers into errors that say what to do."""

from collections.abc import Mapping, Sequence
from typing import Any

import httpx2
import msgspec

from crmferry.errors import AuthenticationError, HubSpotError, RefusedError, ScopeError, UnavailableError
from crmferry.hubspot.credentials import DEFAULT_URL, EU_URL, Credentials

_LONGEST_QUOTE = 400


def body_of(response: httpx2.Response) -> dict[str, Any]:
    """An error's fields. Any may be missing, and a proxy's answer is not JSON at all."""
    try:
        return msgspec.json.decode(response.content, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {}


def describe(response: httpx2.Response) -> str:
    body = body_of(response)
    said = " ".join(str(body.get("message") or response.reason_phrase).split())[:_LONGEST_QUOTE]
    return f"{response.status_code} {said}".strip() + _correlation(response)


def _correlation(response: httpx2.Response) -> str:
    found = body_of(response).get("correlationId") or response.headers.get("x-hubspot-correlation-id")
    return f" (correlation id {found})" if found else ""


def failure(response: httpx2.Response, credentials: Credentials, scopes: Sequence[str]) -> HubSpotError:
    """The error for an answer that no retry can mend. `scopes` are those that the call is known to need."""
    status, body = response.status_code, body_of(response)
    if status == 401:
        european = credentials.token.startswith("pat-eu") and credentials.url == DEFAULT_URL
        return AuthenticationError(
            f"HubSpot does not accept the key{_correlation(response)}. It is mistyped, rotated or deleted: "
            "copy it again from Development > Keys > Service keys."
            + (f" For an EU account, also try HUBSPOT_API_URL={EU_URL}." if european else "")
        )
    if status == 403 and body:
        named = _required_scopes(body)
        missing = [scope for scope in scopes if scope in named] or named[:3]
        wanted = " or ".join(missing) or " and ".join(scopes)
        if wanted:
            message = f"The key lacks the scope {wanted}{_correlation(response)}. Add it to the key."
            return ScopeError(message, body, missing or scopes)
    if status == 477:
        return UnavailableError(
            f"HubSpot is moving this account to another data centre{_correlation(response)}. "
            "That can take a day; run it again later."
        )
    if status < 400 or (not body and status not in (413, 414)):
        return UnavailableError(
            f"{credentials.url} answered {describe(response)}, which is not how HubSpot's API answers. "
            "Check HUBSPOT_API_URL and any proxy."
        )
    return RefusedError(f"HubSpot refused {response.request.url.path}: {describe(response)}", status, body)


def _required_scopes(body: Mapping[str, Any]) -> list[str]:
    contexts = [part.get("context") or {} for part in (body, *(body.get("errors") or ()))]
    named = [scope for context in contexts for scope in context.get("requiredGranularScopes") or ()]
    # The narrowest first: a write or sensitive scope would do, but nobody should grant one to read.
    return sorted(set(named), key=lambda scope: ("sensitive" in scope, "write" in scope, scope))
