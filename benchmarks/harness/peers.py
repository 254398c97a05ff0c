"""Other tools that read HubSpot, each installed on demand in an environment of its own."""

import json
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .hubspot import HubSpot, Run
from .process import Command
from .product import expect_contacts
from .report import BenchmarkError

_ENVIRONMENTS = Path(__file__).parents[1] / ".peers"
_LAUNCHER = Path(__file__).with_name("peer_launcher.py")


@dataclass(frozen=True, slots=True)
class Tap:
    """A Singer tap. It only writes JSON lines to a file, which is less work than crmferry does."""

    package: str
    version: str
    token_setting: str
    catalog_flag: str
    settings: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.package} {self.version}"

    def load_contacts(self, hubspot: HubSpot, folder: Path) -> Run:
        """Discover, untimed, then time a first load of contacts alone."""
        config, catalog = folder / "config.json", folder / "catalog.json"
        config.write_text(json.dumps({**self.settings, self.token_setting: hubspot.sandbox.token}))
        command = [*self._installed(), "--config", config]
        discovery = hubspot.run([*command, "--discover"], folder)
        catalog.write_text(_select("contacts", discovery.usage.stdout.read_text()))
        run = hubspot.run([*command, self.catalog_flag, catalog], folder)
        expect_contacts(hubspot, str(self), _record_ids(run.usage.stdout))
        run.usage.stdout.unlink()  # gigabytes at full size
        return run

    def _installed(self) -> Command:
        home = _ENVIRONMENTS / f"{self.package}-{self.version}"
        python, done = home / "bin" / "python", home / "installed"
        if not (done.exists() and python.exists()):
            print(f"Installing {self} in {home}", file=sys.stderr)
            requirement = f"{self.package}=={self.version}"
            try:
                _uv("venv", "--clear", "--no-project", "--python", sys.executable, home)
                _uv("pip", "install", "--compile-bytecode", "--python", python, requirement)
            except (OSError, subprocess.CalledProcessError) as error:
                raise BenchmarkError(f"Could not install {self}: {error}") from error
            done.touch()
        return [python, "-I", _LAUNCHER, home / "bin" / "tap-hubspot"]


PEERS = (
    Tap("meltano-tap-hubspot", "0.10.1", "access_token", "--catalog"),
    Tap("tap-hubspot", "4.5.0", "api_key", "--properties", {"start_date": "2000-01-01T00:00:00Z"}),
)


def _uv(*arguments: str | Path) -> None:
    subprocess.run(["uv", "--quiet", *arguments], check=True)


def _select(name: str, discovered: str) -> str:
    catalog = json.loads(discovered)
    for stream in catalog["streams"]:
        for entry in stream["metadata"]:
            entry["metadata"]["selected"] = stream["tap_stream_id"] == name
    return json.dumps(catalog)


def _record_ids(output: Path) -> Iterator[int]:
    with output.open() as lines:
        for message in map(json.loads, lines):
            if message["type"] == "RECORD":
                yield int(message["record"]["id"])
