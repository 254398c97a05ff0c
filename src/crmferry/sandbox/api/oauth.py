"""OAuth: the authorize page, and the token and introspect endpoints."""

from collections.abc import Set
from html import escape
from ipaddress import ip_address
from urllib.parse import parse_qsl, urlencode, urlsplit

from ..auth import APP_ID, USER_ID, OAuthApp
from ..wire import ApiError, Json, Request, Response, html_page, not_found
from .portal import Portal
from .routing import Route


def authorize(portal: Portal, request: Request) -> Response:
    """Stands in for the consent screen: the user decides at once, and the browser is sent back."""
    app, query = portal.access.oauth, request.query
    redirect_uri = query.get("redirect_uri", "")
    required = set(query.get("scope", "").split())
    if query.get("client_id") != app.client_id:
        return html_page(400, "Unknown client_id")
    if not _may_redirect(app, redirect_uri):
        return html_page(400, "The redirect URL is not registered for this app")
    optional = set(query.get("optional_scope", "").split())
    if mismatch := app.scope_mismatch(required, optional):
        return html_page(400, escape(f"The scopes in the URL do not match the app's settings: {mismatch}"))
    if lacking := required - portal.access.scopes:
        return html_page(400, escape(f"This account lacks the scopes {' '.join(sorted(lacking))}"))

    optional &= portal.access.scopes
    answer = {"error": "access_denied"}
    if app.user_consents:
        answer = {"code": app.new_code({"oauth", *required, *optional}, redirect_uri)}
    if "state" in query:
        answer["state"] = query["state"]
    separator = "&" if "?" in redirect_uri else "?"
    return Response(None, 302, {"Location": redirect_uri + separator + urlencode(answer)})


def issue_token(portal: Portal, request: Request) -> Response:
    app, form = portal.access.oauth, _form(portal, request)
    if form.get("grant_type") == "authorization_code":
        scopes, redirect_uri = app.codes.pop(form.get("code", ""), (None, None))
        if scopes is None:
            raise _refusal("BAD_AUTH_CODE", "invalid_grant", "missing or unknown auth code")
        if form.get("redirect_uri") != redirect_uri:
            raise _refusal("BAD_REDIRECT_URI", "invalid_grant", "redirect_uri does not match the first one")
        refresh_token = app.new_refresh_token(scopes)
    elif form.get("grant_type") == "refresh_token":
        refresh_token = form.get("refresh_token", "")
        if refresh_token not in app.refresh_tokens:
            raise _refusal("BAD_REFRESH_TOKEN", "invalid_grant", "missing or invalid refresh token")
        scopes = app.refresh_tokens[refresh_token]
        if portal.switches.rotate_refresh_tokens:
            del app.refresh_tokens[refresh_token]
            refresh_token = app.new_refresh_token(scopes)
    else:
        raise _refusal("BAD_GRANT_TYPE", "unsupported_grant_type", "missing or unknown grant type")

    body: Json = {
        "access_token": app.new_access_token(scopes),
        "refresh_token": refresh_token,
        "token_type": "bearer",
        "expires_in": app.lifetime,
    }
    if portal.switches.scopes_in_token_answer:
        body |= {"hub_id": portal.account.portal_id, "scopes": sorted(scopes)}
    return Response(body)


def introspect(portal: Portal, request: Request) -> Response:
    token = _form(portal, request).get("token", "")
    if scopes := portal.access.oauth.refresh_tokens.get(token):
        return Response(_describe(portal, scopes, "refresh_token"))
    return Response(_describe_access_token(portal, token) or {"active": False})


def read_access_token(portal: Portal, request: Request) -> Response:
    if described := _describe_access_token(portal, request.params["token"]):
        return Response(described)
    raise not_found("The access token is unknown or has expired.")


def _describe_access_token(portal: Portal, token: str) -> Json | None:
    grant = portal.access.oauth.access_tokens.get(token)
    if grant is None or (left := grant.expires_at - portal.account.clock()) <= 0:
        return None
    return _describe(portal, grant.scopes, "access_token") | {"expires_in": int(left)}


def _describe(portal: Portal, scopes: Set[str], use: str) -> Json:
    return {
        "active": True,
        "hub_id": portal.account.portal_id,
        "app_id": APP_ID,
        "user_id": USER_ID,
        "scopes": sorted(scopes),
        "token_use": use,
    }


def _form(portal: Portal, request: Request) -> dict[str, str]:
    """The fields of a call that the app itself makes, once it has proved who it is."""
    if request.query or "x-www-form-urlencoded" not in request.headers.get("content-type", ""):
        raise _refusal("BAD_REQUEST", "invalid_request", "send every field in a form-encoded body")
    app, form = portal.access.oauth, dict(parse_qsl(request.content.decode(errors="replace")))
    if form.get("client_id") != app.client_id:
        raise _refusal("BAD_CLIENT_ID", "invalid_client", "missing or unknown client id")
    if form.get("client_secret") != app.client_secret:
        raise _refusal("BAD_CLIENT_SECRET", "invalid_client", "missing or invalid client secret")
    return form


def _refusal(status: str, code: str, message: str) -> ApiError:
    error = ApiError(400, message, error=code, error_description=message)
    error.body["status"] = status
    return error


def _may_redirect(app: OAuthApp, uri: str) -> bool:
    """HubSpot takes https or http://localhost, and never an IP address."""
    if not (uri.isascii() and uri.isprintable()) or uri not in (app.redirect_uris or {uri}):
        return False
    try:
        parts = urlsplit(uri)
    except ValueError:
        return False
    if not parts.hostname or _is_ip_address(parts.hostname):
        return False
    return parts.scheme == "https" or (parts.scheme, parts.hostname) == ("http", "localhost")


def _is_ip_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True


ROUTES = [
    Route("GET", ("/oauth/authorize",), authorize, public=True),
    Route("POST", ("/oauth/{date}/token", "/oauth/v1/token", "/oauth/v3/token"), issue_token, public=True),
    Route("POST", ("/oauth/{date}/token/introspect",), introspect, public=True),
    Route("GET", ("/oauth/v1/access-tokens/{token}",), read_access_token, public=True),
]
