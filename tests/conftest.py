import contextlib
import os
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")

from tests.support.world import World  # noqa: E402

pytest_plugins = ["tests.support.postgres", "tests.support.mariadb", "tests.support.clickhouse"]

_COMMON = {"deadline": None, "suppress_health_check": list(HealthCheck), "database": None}
settings.register_profile("quick", derandomize=True, max_examples=60, **_COMMON)
settings.register_profile("long", max_examples=3000, print_blob=True, **_COMMON)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    """No test can reach HubSpot, use the developer's key or keyring, or touch their files."""
    for name in [name for name in os.environ if name.startswith(("HUBSPOT_", "CRMFERRY_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HUBSPOT_API_URL", "http://127.0.0.1:9")
    monkeypatch.setenv("CRMFERRY_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    monkeypatch.setenv("RUNTIME__DLTHUB_TELEMETRY", "false")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def make_world(tmp_path):
    """Makes a sandbox with these settings, and points crmferry at it for the rest of the test."""
    with contextlib.ExitStack() as stack:
        yield lambda **settings: stack.enter_context(World(tmp_path, **settings).active())


@pytest.fixture
def cli(capsys):
    """Runs a command line in this process, and gives its exit code, standard output and standard error."""
    from crmferry.cli import run

    def invoke(*arguments):
        capsys.readouterr()
        code = run([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return invoke


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not (find_spec("dlt") or os.environ.get("CI")):
        pytest.skip("a slow test; run `uv sync --group integrations` to include it")
