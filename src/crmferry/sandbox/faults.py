"""Failures on demand."""

from dataclasses import dataclass, replace
from random import Random

import msgspec

from .wire import ApiError, Request, Response, html_page

TRANSIENT = ("500", "502_html", "503", "429", "reset", "cut_off")
KINDS = (
    *TRANSIENT,
    *("423", "477", "hang", "html_200", "stuck_cursor", "lost_answer", "503_after_write", "drops_row"),
)


@dataclass(frozen=True, slots=True)
class Fault:
    """Fail `times` calls (None: all) whose path contains `path`, after letting `after` of them pass."""

    kind: str
    path: str = ""
    times: int | None = 1
    after: int = 0

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"Unknown fault {self.kind!r}; choose from {', '.join(KINDS)}.")


class Faults:
    def __init__(self, seed: int) -> None:
        self._waiting: list[Fault] = []
        self._random = Random(f"{seed} faults")

    def add(self, fault: Fault) -> None:
        self._waiting.append(fault)

    def clear(self) -> None:
        self._waiting.clear()

    def draw(self, path: str, fail_rate: float) -> str | None:
        """The kind of fault that strikes this call, if any. The earliest injected goes first."""
        kind = None
        for position, fault in enumerate(self._waiting):
            if fault.path not in path or fault.times == 0:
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


def failure(kind: str | None) -> Response | None:
    """The answer of a fault that keeps the call from being carried out."""
    match kind:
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


def spoil(kind: str | None, request: Request, response: Response) -> Response:
    """The answer of a fault that strikes once the call has been carried out."""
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
