"""`crmferry completion`."""

import contextlib
from typing import Literal

from crmferry import stdout
from crmferry.cli import app


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """
    Args:
        shell: The shell to write it for.
    """
    with contextlib.suppress(BrokenPipeError), stdout.printing():
        print(app.generate_completion(shell=shell))
