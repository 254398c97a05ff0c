"""The command line: arguments in, a summary out."""

import gc
import io
import re
import signal
import sys
from collections.abc import Sequence
from types import FrameType

from cyclopts import App, CycloptsError, Parameter

from crmferry.errors import UsageError
from crmferry.options.sync import DEFAULT_INTERVAL

# Commands are imported when called, so that help comes at once.
COMMANDS = {
    "demo": ("demo", "See it work on a pretend account. No HubSpot key is needed."),
    "login": ("connect", "Connect to a HubSpot account, and save the connection as a profile."),
    "check": ("connect", "Show the account, its limits, and which tables can be read and written."),
    "sync": ("jobs", "Copy a HubSpot account into a database, or bring the copy up to date."),
    "audit": ("jobs", "Compare a copy with HubSpot, cell by cell and link by link."),
    "status": ("jobs", "Show how fresh a copy is, without calling HubSpot."),
    "export": ("export", "Write a table's records, filtered, to a file or to standard output."),
    "describe": ("jobs", "List the tables and the scopes that they need, or one table's columns."),
    "docs": ("jobs", "Write a data dictionary as Word or Markdown."),
    "push": ("jobs", "Write a file or a query to HubSpot, with a preview and no duplicates."),
    "runs": ("jobs", "List the pushes made from this machine, or one's rejected rows."),
    "undo": ("jobs", "Take back a push."),
    "run": ("jobs", "Run a job that is saved in crmferry.toml."),
    "profiles": ("jobs", "List the saved connections."),
    "logout": ("jobs", "Remove a saved connection from this machine."),
    "completion": ("completion", "Print a script for completion in bash, zsh or fish."),
    "sandbox": ("sandbox", "Serve a pretend HubSpot on this machine."),
}


def _version() -> str:
    from importlib.metadata import version

    return version("crmferry")


app = App(
    name="crmferry",
    help="Move data out of and into HubSpot. Start with `login`, or try `demo`.",
    help_format="plaintext",
    version=_version,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for _order, (_name, (_module, _help)) in enumerate(COMMANDS.items()):
    app.command(f"crmferry.cli.{_module}:{_name}", name=_name, help=_help, sort_key=_order)


class Terminated(KeyboardInterrupt):
    """SIGTERM, which stops a run as cleanly as Ctrl-C."""


def _terminate(signal_number: int, frame: FrameType | None) -> None:
    raise Terminated


def _with_default_interval(arguments: Sequence[str]) -> list[str]:
    """`--every` may stand alone, which the parser has no way to say."""
    following = [*arguments[1:], ""]
    return [
        f"--every={DEFAULT_INTERVAL}"
        if word == "--every" and not re.match(r"\d[^./\\]*$|\d+\.\d", after)
        else word
        for word, after in zip(arguments, following, strict=False)
    ]


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""
    try:
        code: int | None = app(_with_default_interval(arguments), exit_on_error=False, print_error=False)
    except Exception as error:
        from crmferry.cli.output import Output, fail

        return fail(
            UsageError(str(error)) if isinstance(error, CycloptsError) else error, Output.among(arguments)
        )
    except KeyboardInterrupt as interrupt:
        from crmferry.cli.output import Output, interrupted

        return interrupted(143 if isinstance(interrupt, Terminated) else 130, Output.among(arguments))
    return code or 0


class _WithoutPandas:
    """Where pandas is installed, Arrow imports it just to see that a list is no Series, which takes 0.4 s."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def main() -> None:
    gc.set_threshold(50_000)  # a run makes many objects and few cycles
    sys.meta_path.insert(0, _WithoutPandas())
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            # On Windows, a pipe has a narrow code page.
            stream.reconfigure(encoding="utf-8", errors="replace")
    signal.signal(signal.SIGTERM, _terminate)
    code = run(sys.argv[1:])
    gc.freeze()  # so that the exit does not begin with a collection of everything
    sys.exit(code)
