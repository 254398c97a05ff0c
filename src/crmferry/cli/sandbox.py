"""`crmferry sandbox`."""

import time
from dataclasses import fields
from typing import Literal

import msgspec

from crmferry.errors import UsageError, nearest
from crmferry.options.common import check_range
from crmferry.sandbox import Sandbox, Switches
from crmferry.spelling import split_list


def sandbox(
    *,
    port: int = 0,
    seed: int = 0,
    contacts: int = 2000,
    counts: list[str] | None = None,
    only_contacts: bool = False,
    contact_properties: int = 60,
    long_names: bool = False,
    fill: float = 0.14,
    odd_values: float = 0.0,
    latency: float = 0.0,
    latency_per_mb: float = 0.0,
    tier: Literal["free", "professional", "enterprise", "unlimited"] = "professional",
    index_lag: float = 0.0,
    url_limit: int = 16_200,
    fail_rate: float = 0.0,
    portal_id: int = 42,
    switches: list[str] | None = None,
) -> None:
    """Serve a pretend HubSpot on this machine, until stopped. It prints the variables that point at it.

    Args:
        port: The port on 127.0.0.1. By default, any free one.
        seed: Decides the data and the random faults.
        contacts: The number of contacts. The other types scale with it.
        counts: The records of other types, such as `deals=5000,notes=0`.
        only_contacts: Leave every type empty but contacts and those in --counts.
        contact_properties: The number of contact properties.
        long_names: Give the extra properties long names.
        fill: The share of the extra properties that a contact has set.
        odd_values: The share of records with a value that does not fit its type.
        latency: Seconds a call.
        latency_per_mb: Further seconds for each megabyte of an answer.
        tier: Whose rate limits apply.
        index_lag: Seconds before a change reaches search.
        url_limit: The longest URL that is accepted.
        fail_rate: The share of calls that fail at random.
        portal_id: The account's id.
        switches: Uncertain behaviours to change, such as `opaque_cursors=true`.
    """
    check_range(port, "--port", 0, 65_535)
    try:
        served = Sandbox(
            seed,
            contacts,
            counts=msgspec.convert(_pairs(counts), dict[str, int], strict=False),
            others=not only_contacts,
            contact_properties=contact_properties,
            long_names=long_names,
            fill=fill,
            odd_values=odd_values,
            latency=latency,
            latency_per_mb=latency_per_mb,
            tier=tier,
            index_lag=index_lag,
            url_limit=url_limit,
            fail_rate=fail_rate,
            switches=_switches(_pairs(switches)),
            portal_id=portal_id,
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
