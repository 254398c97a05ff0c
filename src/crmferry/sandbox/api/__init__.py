"""HubSpot's endpoints. Each module lists its own routes."""

from urllib.parse import unquote

from ..wire import Request, Response, html_page
from . import account, associations, forms, metadata, objects, search, subscriptions
from .routing import Route

_ROUTES: list[Route] = [
    route
    for module in (search, objects, associations, metadata, account, forms, subscriptions)
    for route in module.ROUTES
]


def find_route(request: Request) -> Route | Response:
    """The request's route, with its `params` filled in; or the answer if there is none."""
    path_exists = False
    for route in _ROUTES:
        for pattern in route.patterns:
            if match := pattern.fullmatch(request.path):
                path_exists = True
                if route.method == request.method:
                    request.params = {name: unquote(value) for name, value in match.groupdict().items()}
                    return route
    return html_page(405, "405 Method Not Allowed") if path_exists else html_page(404, "404 Not Found")
