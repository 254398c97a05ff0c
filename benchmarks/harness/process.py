"""Timing a whole process."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .report import BenchmarkError

_STOPWATCH = Path(__file__).with_name("stopwatch.py")
# Nothing else is inherited, so that no real key, setting or proxy reaches a measured program.
_INHERITED = ("PATH", "PYTHONPATH", "LANG", "LC_ALL", "TMPDIR")

Command = Sequence[str | Path]


@dataclass(frozen=True, slots=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    stdout: Path


def measure(
    command: Command,
    folder: Path,
    env: Mapping[str, str] | None = None,
    kill_after: float | None = None,
    exit_code: int = 0,
) -> Usage:
    """Run a command in `folder`, which is also its home, and fail if it does."""
    stdout, stderr, result = folder / "stdout", folder / "stderr", folder / "usage.json"
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    if paths := inherited.get("PYTHONPATH"):  # the command starts in another folder
        inherited["PYTHONPATH"] = os.pathsep.join(str(Path(p).resolve()) for p in paths.split(os.pathsep))
    with stdout.open("wb") as out, stderr.open("wb") as err:
        subprocess.run(
            [sys.executable, "-I", "-S", _STOPWATCH, result, str(kill_after or 0), *command],
            cwd=folder,
            env={**inherited, "HOME": str(folder), "DO_NOT_TRACK": "1", **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=err,
            check=True,
        )
    usage = json.loads(result.read_text())
    if usage["exit_code"] != exit_code and not usage["killed"]:
        said = stderr.read_text(errors="replace")[-2000:]
        raise BenchmarkError(f"{' '.join(map(str, command))} exited {usage['exit_code']}:\n{said}")
    return Usage(usage["seconds"], usage["cpu_seconds"], usage["peak_bytes"] / 1e6, stdout)
