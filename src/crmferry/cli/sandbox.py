"""`crmferry sandbox`."""

import time
from dataclasses import asdict, fields
from typing import Annotated

import msgspec
from cyclopts import Parameter

from crmferry.errors import UsageError, nearest
from crmferry.options.common import check_range
from crmferry.options.parsing import split_list
from crmferry.sandbox import Sandbox, Switches
from crmferry.sandbox.settings import Settings

_Count = Annotated[int, msgspec.Meta(ge=0)]


def sandbox(
    *,
    port: int = 0,
    settings: Annotated[Settings | None, Parameter(name="*")] = None,
    counts: list[str] | None = None,
    only_contacts: bool = False,
    switches: list[str] | None = None,
) -> None:
    """
    Args:
        port: The port on 127.0.0.1. By default, any free one.
        counts: The records of other types, such as `deals=5000,notes=0`.
        only_contacts: Leave every type empty but contacts and those in --counts.
        switches: Uncertain behaviours to change, such as `opaque_cursors=true`.
    """
    check_range(port, "--port", 0, 65_535)
    try:
        served = Sandbox(
            **asdict(settings or Settings()),
            counts=msgspec.convert(_pairs(counts), dict[str, _Count], strict=False),
            others=not only_contacts,
            switches=_switches(_pairs(switches)),
            keep_calls=False,
        )
    except (ValueError, KeyError) as error:
        raise UsageError(f"The sandbox cannot be set up that way: {error}") from error
    try:
        with served.serve(port) as url:
            print(f"export HUBSPOT_API_URL={url}\nexport HUBSPOT_TOKEN={served.token}", flush=True)
            while True:
                time.sleep(3600)
    except OSError as error:
        raise UsageError(
            f"Cannot serve on port {port}: {error.strerror}. Choose another with --port."
        ) from error
    except KeyboardInterrupt:
        return


def _pairs(given: list[str] | None) -> dict[str, str]:
    return {name: value or "true" for name, _, value in (item.partition("=") for item in split_list(given))}


def _switches(given: dict[str, str]) -> Switches:
    known = [field.name for field in fields(Switches)]
    for name in given.keys() - known:
        raise UsageError(f"--switches: there is no switch {name!r}. {nearest(name, known)}")
    return msgspec.convert(given, Switches, strict=False)
