import os
import socket
import sys

import keyring
import pytest
from keyring.backend import KeyringBackend
from keyring.errors import KeyringLocked


class MemoryKeyring(KeyringBackend):
    priority = -1  # never chosen unasked

    def __init__(self):
        super().__init__()
        self.held = {}
        self.locked = False

    def _open(self):
        if self.locked:
            raise KeyringLocked
        return self.held

    def get_password(self, service, username):
        return self._open().get((service, username))

    def set_password(self, service, username, password):
        self._open()[service, username] = password

    def delete_password(self, service, username):
        del self._open()[service, username]


@pytest.fixture
def vault(monkeypatch):
    backend = MemoryKeyring()
    monkeypatch.setattr(keyring.core, "_keyring_backend", backend)
    return backend


@pytest.fixture
def world(make_world):
    """A small account, and no credential yet."""
    world = make_world(contacts=3, others=False, contact_properties=41)
    del os.environ["HUBSPOT_TOKEN"]
    return world


@pytest.fixture
def login(cli, monkeypatch, tmp_path):
    """Runs `crmferry login` with this text on standard input."""

    def invoke(text, *arguments):
        (tmp_path / "stdin").write_text(text, encoding="utf-8")
        with (tmp_path / "stdin").open() as stdin, monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", stdin)
            return cli("login", *arguments)

    return invoke


@pytest.fixture
def use_oauth():
    """Gives crmferry the three variables of a sandbox's app, in place of its key."""

    def use(sandbox, scopes=None):
        os.environ.pop("HUBSPOT_TOKEN", None)
        os.environ.update(
            HUBSPOT_CLIENT_ID=sandbox.oauth.client_id,
            HUBSPOT_CLIENT_SECRET=sandbox.oauth.client_secret,
            HUBSPOT_REFRESH_TOKEN=sandbox.oauth.new_refresh_token(scopes or sandbox.scopes),
        )

    yield use
    for name in ("HUBSPOT_CLIENT_ID", "HUBSPOT_CLIENT_SECRET", "HUBSPOT_REFRESH_TOKEN"):
        os.environ.pop(name, None)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
