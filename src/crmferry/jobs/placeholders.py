"""Fills in a job's `${name}` placeholders. A filled-in value stays a value."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any

from crmferry import secrecy
from crmferry.errors import UsageError

_PLACEHOLDER = re.compile(r"\$\$\{|\$\{([^{}]*)\}")
# A query's comments, quoted names, texts and placeholders, so that each is seen for what it is.
_SQL = re.compile(r"""--[^\n]*|/\*.*?\*/|"(?:[^"]|"")*"|'(?:[^']|'')*'|\$\$\{|\$\{[^{}]*\}""", re.DOTALL)

Values = Callable[[str], object]


def names_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from (found[1] for found in _PLACEHOLDER.finditer(value) if found[1] is not None)
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from names_in(each)


def has_placeholder(value: object) -> bool:
    return any(True for _ in names_in(value))


def check_placeholders(key: str, value: object) -> None:
    for name in names_in(value):
        if not name.isidentifier():
            raise UsageError(f"${{{name}}} is no name. Use letters, digits and underscores.")
        if name.upper() in secrecy.VARIABLES:
            raise UsageError(f"A job cannot use ${{{name}}}, since it could then send the secret anywhere.")
    if key == "query" and isinstance(value, str):
        _bound(value, str, [])


def filled(settings: Mapping[str, Any], values: Values) -> dict[str, Any]:
    result = {key: filled_value(value, values) for key, value in settings.items() if key != "query"}
    if "query" in settings:
        parameters = list(result.get("parameter", ()))
        result["query"] = _bound(settings["query"], values, parameters)
        result |= {"parameter": parameters} if parameters else {}
    return result


def filled_value(value: Any, values: Values) -> Any:
    if isinstance(value, list):
        return [filled_value(each, values) for each in value]
    if not isinstance(value, str):
        return value
    return _PLACEHOLDER.sub(lambda found: "${" if found[1] is None else _text(values(found[1])), value)


def _text(value: object) -> str:
    # ISO's short form, since Windows allows no colon in a file's name.
    return f"{value:%Y%m%dT%H%M%SZ}" if isinstance(value, datetime) else str(value)


def _bound(query: str, values: Values, parameters: list[object]) -> str:
    """The query with `$1`, `$2`… for its placeholders, whose values are added to the parameters."""

    def bind(found: re.Match[str]) -> str:
        token = found[0]
        if token.startswith(("--", "/*", "$$")):  # outside quotes, `$${` is SQL's own dollar quoting
            return token
        if not has_placeholder(token):
            return token.replace("$${", "${")
        whole = _PLACEHOLDER.fullmatch(token[1:-1] if token.startswith("'") else token)
        if whole is None:
            raise UsageError(
                f"In a query, a placeholder stands for a whole value. Join the parts of {token} with ||."
            )
        parameters.append(values(whole[1]))
        return f"${len(parameters)}"

    return _SQL.sub(bind, query)
