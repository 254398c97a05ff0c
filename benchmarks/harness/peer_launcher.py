"""`peer_launcher.py SCRIPT ARGUMENT...` runs a peer's script, inside its environment, against the sandbox.

The peers have no setting for HubSpot's address, so it is replaced as each request is sent.
"""

import io
import os
import runpy
import sys
from typing import Any
from urllib.parse import urlsplit

import requests

HUBSPOT = "https://api.hubapi.com/"
SANDBOX = os.environ["HUBSPOT_API_URL"] + "/"
# Discovery asks these old endpoints about streams that are never selected. The sandbox lacks them.
UNSERVED = (HUBSPOT + "companies/v2/properties", HUBSPOT + "properties/v1/deals/properties")
_ADDRESS = (urlsplit(SANDBOX).hostname, urlsplit(SANDBOX).port)
_send = requests.Session.send


def send(session: requests.Session, request: requests.PreparedRequest, **options: Any) -> requests.Response:
    url = request.url or ""
    if url in UNSERVED:
        empty = requests.Response()
        empty.status_code, empty.raw = 200, io.BytesIO(b"[]")
        return empty
    if url.startswith(HUBSPOT):
        request.url = SANDBOX + url.removeprefix(HUBSPOT)
    elif not url.startswith(SANDBOX):
        raise RuntimeError(f"Only the sandbox may be called, not {urlsplit(url).netloc}.")
    return _send(session, request, **options)


def refuse_other_hosts(event: str, arguments: tuple[Any, ...]) -> None:
    """Covers whatever does not go through `requests`, such as telemetry."""
    if event in ("socket.connect", "socket.sendto"):
        address = arguments[1][:2]
    elif event == "socket.getaddrinfo":
        address = arguments[:2]
    else:
        return
    if address != _ADDRESS:
        raise RuntimeError(f"Only the sandbox may be called, not {address}.")


if __name__ == "__main__":
    requests.Session.send = send
    sys.addaudithook(refuse_other_hosts)
    sys.argv = sys.argv[1:]
    runpy.run_path(sys.argv[0], run_name="__main__")
