"""Requests, responses and errors, apart from how they travel."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeVar
from urllib.parse import parse_qsl

import msgspec

Json = dict[str, Any]
T = TypeVar("T")


@dataclass(slots=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    """Repeated parameters are joined with commas."""
    body: Any
    """The parsed JSON, or None."""
    headers: Mapping[str, str]
    """With lower-case names."""
    content: bytes
    url_length: int
    params: dict[str, str] = field(default_factory=dict)
    """The variable parts of the path, once it is routed."""
    scopes: Set[str] = frozenset()
    """What the caller may do, once it is authenticated."""
    may_edit_associations: bool = True

    @classmethod
    def parse(cls, method: str, target: str, headers: Mapping[str, str], content: bytes) -> Self:
        path, _, query_string = target.partition("?")
        query: dict[str, str] = {}
        for name, value in parse_qsl(query_string, keep_blank_values=True):
            query[name] = f"{query[name]},{value}" if name in query else value
        try:
            body = msgspec.json.decode(content) if content else None
        except (msgspec.DecodeError, UnicodeDecodeError):
            body = None
        return cls(method, path, query, body, headers, content, len(target))

    def read(self, shape: type[T]) -> T:
        """The JSON body as `shape`, or the error that HubSpot gives for anything else."""
        if "json" not in self.headers.get("content-type", ""):
            raise ApiError(415, "The request body must be application/json.")
        try:
            return msgspec.json.decode(self.content, type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise invalid(f"Invalid input JSON: {error}") from None

    def names(self, parameter: str) -> list[str]:
        return [name for name in self.query.get(parameter, "").split(",") if name]

    def flag(self, parameter: str) -> bool:
        return self.query.get(parameter, "").lower() == "true"

    def number(self, parameter: str, default: int) -> int:
        if not (text := self.query.get(parameter)):
            return default
        if (number := whole_number(text)) is None:
            raise invalid(f"Unable to parse value for query parameter: {parameter}")
        return number


@dataclass(slots=True)
class Response:
    body: Json | list[Any] | str | bytes | None
    """JSON, an HTML page, raw bytes, or nothing."""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    verbatim: bool = False
    """Nothing is added to the body."""


@dataclass(frozen=True, slots=True)
class Delivery:
    """An encoded response, and what becomes of it on the way."""

    status: int
    headers: list[tuple[str, str]]
    content: bytes
    delay: float
    mishap: Literal["reset", "cut_off", "hang"] | None


class ApiError(Exception):
    """Raised anywhere under a handler, and sent as HubSpot's error body."""

    def __init__(self, status: int, message: str, category: str | None = None, **fields: Any) -> None:
        super().__init__(message)
        self.status = status
        self.headers: dict[str, str] = {}
        self.body: Json = {"status": "error", "message": message, **fields}
        if category:
            self.body["category"] = category

    def response(self) -> Response:
        return Response(self.body, self.status, self.headers)


def invalid(message: str, **fields: Any) -> ApiError:
    return ApiError(400, message, "VALIDATION_ERROR", **fields)


def not_found(message: str, **fields: Any) -> ApiError:
    return ApiError(404, message, "OBJECT_NOT_FOUND", **fields)


def html_page(status: int, title: str) -> Response:
    return Response(f"<html><head><title>{title}</title></head><body><h1>{title}</h1></body></html>", status)


def whole_number(text: str | int) -> int | None:
    """An id, offset or limit, if that is what the text holds."""
    text = str(text)
    return int(text) if text.isascii() and text.isdigit() and len(text) < 20 else None
