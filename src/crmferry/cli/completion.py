"""`crmferry completion`."""

import contextlib
from typing import Annotated, Literal

from crmferry import stdout
from crmferry.cli import app
from crmferry.options.common import ANY_CASE


def completion(shell: Annotated[Literal["bash", "zsh", "fish"], ANY_CASE], /) -> None:
    """
    Args:
        shell: The shell to write it for.
    """
    with contextlib.suppress(BrokenPipeError), stdout.printing():
        print(app.generate_completion(shell=shell))
