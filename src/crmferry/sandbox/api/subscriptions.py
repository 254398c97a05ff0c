"""Email subscriptions, by address: one at a time, or in the batches of Marketing Hub Enterprise."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import msgspec

from ..model.subscriptions import State
from ..times import iso
from ..wire import Json, Request, Response, invalid
from .objects import check_batch_size
from .portal import Action, Portal
from .routing import Handler, Route
from .values import BadValueError, email_address

LegalBasis = Literal[
    "CONSENT_WITH_NOTICE",
    "PERFORMANCE_OF_CONTRACT",
    "LEGITIMATE_INTEREST_PQL",
    "LEGITIMATE_INTEREST_CLIENT",
    "LEGITIMATE_INTEREST_OTHER",
    "PROCESS_AND_STORE",
    "NON_GDPR",
]
PerAddress = Callable[[Portal, int, str], list[Json]]
"""From a business unit and an address to the statuses to report."""


class _Write(msgspec.Struct, rename="camel"):
    subscription_id: int
    status_state: State
    channel: Literal["EMAIL"]
    legal_basis: LegalBasis | None = None
    legal_basis_explanation: str | None = None
    subscriber_id_string: str = ""


class _Writes(msgspec.Struct):
    inputs: list[_Write]


class _Addresses(msgspec.Struct):
    inputs: list[str]


def list_definitions(portal: Portal, request: Request) -> Response:
    _require(portal, request, "read")
    return portal.batch(_definitions(portal, request.number("businessUnitId", 0)))


def write_one(portal: Portal, request: Request) -> Response:
    _require(portal, request, "write")
    write = request.read(_Write)
    write.subscriber_id_string = request.params["email"]
    return portal.batch(_write(portal, write))


def write_batch(portal: Portal, request: Request) -> Response:
    _require_batch(portal, request, "write")
    inputs = request.read(_Writes).inputs
    check_batch_size(len(inputs), portal.switches.subscription_batch_limit)
    return portal.each(inputs, partial(_write, portal))


def _for_one(action: Action, act: PerAddress) -> Handler:
    def handler(portal: Portal, request: Request) -> Response:
        _require(portal, request, action)
        results = act(portal, _business_unit(request), _address(request.params["email"]))
        return portal.batch(results if action == "read" or request.flag("verbose") else [])

    return handler


def _for_many(action: Action, act: PerAddress, key: str) -> Handler:
    def handler(portal: Portal, request: Request) -> Response:
        _require_batch(portal, request, action)
        unit, inputs = _business_unit(request), request.read(_Addresses).inputs
        check_batch_size(len(inputs), portal.switches.subscription_batch_limit)

        def one(text: str) -> list[Json]:
            email = _address(text)
            return [{"subscriberIdString": email, key: act(portal, unit, email)}]

        return portal.each(inputs, one)

    return handler


def _statuses(portal: Portal, unit: int, email: str) -> list[Json]:
    return [_status(portal, email, each) for each in _definitions(portal, unit) if each.get("isActive")]


def _wide_statuses(portal: Portal, unit: int, email: str) -> list[Json]:
    since = portal.account.subscriptions.unsubscribed_from_all(email, unit)
    if since is None:
        return []
    wide = {
        "subscriberIdString": email,
        "channel": "EMAIL",
        "businessUnitId": unit,
        "status": "UNSUBSCRIBED",
        "wideStatusType": "BUSINESS_UNIT_WIDE" if unit else "PORTAL_WIDE",
        "timestamp": iso(since),
    }
    return [wide]


def _unsubscribe_all(portal: Portal, unit: int, email: str) -> list[Json]:
    portal.account.subscriptions.unsubscribe_all(email, unit)
    outcome = {"status": "UNSUBSCRIBED", "setStatusSuccessReason": "UNSUBSCRIBE_FROM_ALL_OCCURRED"}
    return [each | outcome for each in _statuses(portal, unit, email)]


def _write(portal: Portal, write: _Write) -> list[Json]:
    subscriptions, switches = portal.account.subscriptions, portal.switches
    email, wanted, new = _address(write.subscriber_id_string), write.subscription_id, write.status_state
    definition = next((each for each in portal.account.subscription_types if each["id"] == str(wanted)), None)
    if definition is None or not definition.get("isActive"):
        raise invalid(f"Subscription {wanted} does not exist or is not active")
    if switches.legal_basis_required and not (write.legal_basis and write.legal_basis_explanation):
        raise invalid("legalBasis and legalBasisExplanation are required when data privacy settings are on")

    unit = definition.get("businessUnitId", 0)
    old = subscriptions.status(email, wanted).state
    opted_out = old == "UNSUBSCRIBED" or subscriptions.unsubscribed_from_all(email, unit) is not None
    reason = "NO_STATUS_CHANGE" if old == new else "REQUESTED_CHANGE_OCCURRED"
    if new == "SUBSCRIBED":
        if switches.subscription_errors and opted_out:
            raise invalid(
                f"Subscription {wanted} for {email} cannot be updated because they have unsubscribed"
            )
        if switches.subscription_errors and old == new:
            raise invalid(f"{email} is already subscribed to subscription {wanted}")
        if switches.subscribing_lifts_unsubscribe_all:
            subscriptions.lift_unsubscribe_all(email, unit)
        if old == "UNSUBSCRIBED" or (opted_out and switches.subscribing_lifts_unsubscribe_all):
            reason = "RESUBSCRIBE_OCCURRED"
    if old != new:
        subscriptions.set(email, wanted, new, write.legal_basis, write.legal_basis_explanation)
    return [_status(portal, email, definition) | {"setStatusSuccessReason": reason}]


def _status(portal: Portal, email: str, definition: Json) -> Json:
    status = portal.account.subscriptions.status(email, int(definition["id"]))
    return {
        "subscriptionId": int(definition["id"]),
        "subscriptionName": definition.get("name"),
        "subscriberIdString": email,
        "businessUnitId": definition.get("businessUnitId", 0),
        "channel": "EMAIL",
        "status": status.state,
        "source": "Public status API" if status.at else "No status",
        "legalBasis": status.legal_basis,
        "legalBasisExplanation": status.explanation,
        "timestamp": iso(status.at),
    }


def _definitions(portal: Portal, unit: int) -> list[Json]:
    return [each for each in portal.account.subscription_types if each.get("businessUnitId", 0) == unit]


def _business_unit(request: Request) -> int:
    if request.query.get("channel") != "EMAIL":
        raise invalid("The query parameter channel must be EMAIL.")
    return request.number("businessUnitId", 0)


def _address(text: str) -> str:
    try:
        return email_address(text)
    except BadValueError as error:
        raise invalid(str(error), context={"subscriberIdString": [text]}) from None


def _require(portal: Portal, request: Request, action: Action) -> None:
    portal.require(request, f"communication_preferences.{action}", "communication_preferences.read_write")


def _require_batch(portal: Portal, request: Request, action: Action) -> None:
    portal.require(request, f"communication_preferences.statuses.batch.{action}")


ROUTES = [
    Route(
        method, tuple(f"/communication-preferences/{version}/{rest}" for version in ("{date}", "v4")), handler
    )
    for method, rest, handler in (
        ("GET", "definitions", list_definitions),
        ("POST", "statuses/batch/read", _for_many("read", _statuses, "statuses")),
        ("POST", "statuses/batch/write", write_batch),
        ("POST", "statuses/batch/unsubscribe-all", _for_many("write", _unsubscribe_all, "statuses")),
        ("POST", "statuses/batch/unsubscribe-all/read", _for_many("read", _wide_statuses, "wideStatuses")),
        ("GET", "statuses/{email}", _for_one("read", _statuses)),
        ("POST", "statuses/{email}", write_one),
        ("GET", "statuses/{email}/unsubscribe-all", _for_one("read", _wide_statuses)),
        ("POST", "statuses/{email}/unsubscribe-all", _for_one("write", _unsubscribe_all)),
    )
]
