"""Where profiles, ledgers and journals live. They are private to the user."""

import os
from pathlib import Path

from platformdirs import user_data_path

from crmferry import runtime
from crmferry.errors import UsageError


def folder(name: str = "") -> Path:
    home = runtime.current().home or os.environ.get("CRMFERRY_HOME")
    return (Path(home).expanduser() if home else user_data_path("crmferry", appauthor=False)) / name


def private_file(path: Path) -> Path:
    """Make sure that the file exists, readable by its owner alone."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    except OSError as error:
        raise UsageError(
            f"Cannot write {path}: {error.strerror}. Set CRMFERRY_HOME to a folder of yours."
        ) from error
    return path
