"""Turns HubSpot's error answers into errors that say what to do."""

from collections.abc import Mapping, Sequence
from typing import Any

import httpx2
import msgspec

from crmferry.errors import AuthenticationError, HubSpotError, RefusedError, ScopeError, UnavailableError
from crmferry.hubspot.credentials import DEFAULT_URL, EU_URL, WHERE_KEYS_ARE, Credentials, Grant
from crmferry.secrecy import redacted

_LONGEST_QUOTE = 400


def body_of(response: httpx2.Response) -> dict[str, Any]:
    """An error's fields. Any may be missing, and a proxy's answer is not JSON at all."""
    try:
        return msgspec.json.decode(redacted(response.content.decode()), type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {}


def describe(response: httpx2.Response) -> str:
    body = body_of(response)
    said = " ".join(redacted(str(body.get("message") or response.reason_phrase)).split())[:_LONGEST_QUOTE]
    return f"{response.status_code} {said}".strip() + _correlation(response)


def _correlation(response: httpx2.Response) -> str:
    found = body_of(response).get("correlationId") or response.headers.get("x-hubspot-correlation-id")
    return f" (correlation id {redacted(str(found))})" if found else ""


def failure(response: httpx2.Response, credentials: Credentials, scopes: Sequence[str]) -> HubSpotError:
    """The error for an answer that no retry can mend. `scopes` are those that the call is known to need."""
    status, body = response.status_code, body_of(response)
    if status == 401:
        return AuthenticationError(_not_accepted(credentials, _correlation(response)))
    if status == 403 and body:
        named = _required_scopes(body)
        missing = [scope for scope in scopes if scope in named] or named[:3]
        wanted = " or ".join(missing) or " and ".join(scopes)
        if wanted:
            lack = f"lacks the scope {wanted}{_correlation(response)}"
            message = (
                f"The app {lack}. Add it to the app, and run {credentials.login_command} again (see --scopes)."
                if isinstance(credentials.secret, Grant)
                else f"The key {lack}. Add it under {WHERE_KEYS_ARE}."
            )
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


def _not_accepted(credentials: Credentials, correlation: str) -> str:
    if isinstance(credentials.secret, Grant):
        return f"HubSpot does not accept the OAuth app{correlation}. Log in again with {credentials.login_command}."
    european = credentials.secret.token.startswith("pat-eu") and credentials.url == DEFAULT_URL
    return (
        f"HubSpot does not accept the key{correlation}. It is mistyped, rotated or deleted: "
        f"copy it again from {WHERE_KEYS_ARE}"
        + (f", and give it to {credentials.login_command}." if credentials.profile else ".")
        + (f" For an EU account, also try HUBSPOT_API_URL={EU_URL}." if european else "")
    )


def network_advice(cause: str) -> str:
    if "certificate" in cause.lower():
        return (
            "If a proxy inspects your traffic, set SSL_CERT_FILE to the PEM file of its certificate authority, "
            "then run it again."
        )
    return "Check the network, any proxy and status.hubspot.com, then run it again."


def _required_scopes(body: Mapping[str, Any]) -> list[str]:
    contexts = [part.get("context") or {} for part in (body, *(body.get("errors") or ()))]
    named = [scope for context in contexts for scope in context.get("requiredGranularScopes") or ()]
    # The narrowest first: a write or sensitive scope would do, but nobody should grant one to read.
    return sorted(set(named), key=lambda scope: ("sensitive" in scope, "write" in scope, scope))
