"""Email subscriptions."""

from ..wire import Request, Response
from .portal import Portal
from .routing import Route


def list_definitions(portal: Portal, request: Request) -> Response:
    portal.require(request, "communication_preferences.read", "communication_preferences.read_write")
    return portal.batch(portal.account.subscription_types)


_PATHS = ("/communication-preferences/{date}/definitions", "/communication-preferences/v4/definitions")
ROUTES = [Route("GET", _PATHS, list_definitions)]
