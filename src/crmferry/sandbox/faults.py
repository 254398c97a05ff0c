"""Failures on demand."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field, replace
from random import Random
from typing import Any

import msgspec

from .wire import ApiError, Request, Response, html_page

TRANSIENT = ("500", "502_html", "503", "429", "reset", "cut_off")
KINDS = (
    *TRANSIENT,
    *("423", "477", "hang", "html_200", "stuck_cursor", "lost_answer", "503_after_write", "drops_row"),
)


@dataclass(frozen=True, slots=True)
class Answer:
    """An answer to send in place of the true one."""

    status: int | None = None
    """If not given: the true one if the call is carried out, and otherwise 200."""
    body: Any = None
    """Nothing, bytes, text, a JSON value, or a function that rewrites the JSON of a true success."""
    content_type: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    carried_out: bool = False
    """Whether the call takes effect. One whose answer is rewritten always does."""

    def instead_of(self, true: Response) -> Response:
        body = self.body
        if callable(body):
            if true.status >= 300 or true.body is None:
                return true
            # The true answer shares its parts with the account.
            copy = deepcopy(true.body)
            body = copy if (rewritten := body(copy)) is None else rewritten
        headers = true.headers | {name.title(): value for name, value in self.headers.items()}
        if self.content_type:
            headers["Content-Type"] = self.content_type
        return Response(body, self.status or true.status, headers, verbatim=True)


Kind = str | Answer


@dataclass(frozen=True, slots=True)
class Fault:
    """Fail `times` calls (None: all) whose path contains `path`, after letting `after` of them pass."""

    kind: Kind
    path: str = ""
    times: int | None = 1
    after: int = 0
    _: KW_ONLY
    method: str | None = None
    when: Callable[[Request], object] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.kind, Answer) and self.kind not in KINDS:
            raise ValueError(f"Unknown fault {self.kind!r}; give an Answer or one of {', '.join(KINDS)}.")

    def matches(self, request: Request) -> bool:
        if self.path not in request.path or (self.method and self.method.upper() != request.method):
            return False
        return self.when is None or bool(self.when(request))


class Faults:
    def __init__(self, seed: int) -> None:
        self._waiting: list[Fault] = []
        self._random = Random(f"{seed} faults")

    def add(self, fault: Fault) -> None:
        self._waiting.append(fault)

    def clear(self) -> None:
        self._waiting.clear()

    def draw(self, request: Request, fail_rate: float) -> Kind | None:
        """The kind of fault that strikes this call, if any. The earliest injected goes first."""
        kind = None
        for position, fault in enumerate(self._waiting):
            if fault.times == 0 or not fault.matches(request):
                continue
            if fault.after:
                self._waiting[position] = replace(fault, after=fault.after - 1)
            elif kind is None:
                kind = fault.kind
                if fault.times is not None:
                    self._waiting[position] = replace(fault, times=fault.times - 1)
        if kind is None and fail_rate and self._random.random() < fail_rate:
            return self._random.choice(TRANSIENT)
        return kind


def failure(kind: Kind | None) -> Response | None:
    """The answer of a fault that keeps the call from being carried out."""
    match kind:
        case Answer(carried_out=False) if not callable(kind.body):
            return kind.instead_of(Response(None))
        case "500":
            return ApiError(500, "internal error").response()
        case "502_html":
            return html_page(502, "502 Bad Gateway")
        case "503":
            return ApiError(503, "The service is temporarily unavailable.").response()
        case "423":
            return ApiError(423, "The resource is locked. Try again in 2 seconds.").response()
        case "477":
            error = ApiError(477, "This account is being migrated to another data centre.")
            error.headers["Retry-After"] = "86400"
            return error.response()
        case "html_200":
            return html_page(200, "Just a moment...")
        case "reset" | "hang":
            return Response(None, status=0)
    return None


def spoil(kind: Kind | None, request: Request, response: Response) -> Response:
    """The answer of a fault that strikes once the call has been carried out."""
    if isinstance(kind, Answer):
        return kind.instead_of(response)
    if kind == "lost_answer":
        return Response(None, status=0)
    if kind == "503_after_write":
        return failure("503") or response
    if kind == "stuck_cursor" and response.status == 200 and isinstance(response.body, dict):
        sent = request.body if isinstance(request.body, dict) else request.query
        if after := sent.get("after"):
            response.body["paging"] = {"next": {"after": str(after)}}
    return response


def drop_row(request: Request) -> None:
    """Take the last input out of a batch, so that it is neither carried out nor reported."""
    if isinstance(request.body, dict) and isinstance(inputs := request.body.get("inputs"), list):
        request.content = msgspec.json.encode(request.body | {"inputs": inputs[:-1]})
