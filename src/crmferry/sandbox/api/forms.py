"""Forms and their submissions."""

from ..wire import ApiError, Request, Response, not_found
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


def list_submissions(portal: Portal, request: Request) -> Response:
    portal.require(request, "forms")
    form = next((form for form in portal.account.forms if form["id"] == request.params["id"]), None)
    if form is None:
        raise not_found(f"No form found with guid '{request.params['id']}'")
    if form.get("formType") == "blog_comment":
        raise ApiError(400, "This type of form has no submissions to read.", "FORM_TYPE_NOT_ALLOWED")
    # The cursor counts from the oldest, so that a new submission does not shift the later pages.
    submissions = portal.account.submissions.of(form["id"])
    left = paging.position(request.query.get("after"), opaque=True) or len(submissions)
    limit = paging.page_size(request, 20, 50)
    more = paging.next_page(paging.cursor(left - limit, opaque=True)) if left > limit else {}
    return Response({"results": submissions[-left:][:limit], **more})


ROUTES = [
    Route("GET", ("/marketing/v3/forms",), list_forms),
    Route("GET", ("/form-integrations/v1/submissions/forms/{id}",), list_submissions),
]
