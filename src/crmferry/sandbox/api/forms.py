"""Forms and their submissions."""

from ..wire import Request, Response
from . import paging
from .portal import Portal
from .routing import Route


def list_forms(portal: Portal, request: Request) -> Response:
    portal.require(request, "forms")
    kinds = [kind.lower() for kind in request.names("formTypes")] or ["hubspot"]
    forms = [
        form
        for form in portal.account.forms
        if form.get("archived", False) == request.flag("archived")
        and ("all" in kinds or form.get("formType") in kinds)
    ]
    return Response(paging.page(request, forms, 20, 100))


ROUTES = [Route("GET", ("/marketing/v3/forms",), list_forms)]
