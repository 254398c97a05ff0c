"""The terminal, or what stands in its place."""

import sys

from rich.console import Console

_PIPE_WIDTH = 200


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with 1, whatever the job's outcome."""
        raise BrokenPipeError


def console(*, stderr: bool = False) -> Console:
    """It takes no text for markup, since most comes from HubSpot or from a file."""
    terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return _Console(
        stderr=stderr, markup=False, highlight=False, emoji=False, width=None if terminal else _PIPE_WIDTH
    )
