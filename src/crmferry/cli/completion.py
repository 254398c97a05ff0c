"""`crmferry completion`."""

from typing import Literal

from crmferry.cli import app


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """
    Args:
        shell: The shell to write it for.
    """
    print(app.generate_completion(shell=shell))
