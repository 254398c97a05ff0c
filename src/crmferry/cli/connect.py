"""The commands that connect. `login` talks with the person at the terminal, or reads a pipe."""

import contextlib
import getpass
import os
import sys
from concurrent.futures import Future, wait
from dataclasses import dataclass

from crmferry import Account
from crmferry.cli.jobs import command, keywords
from crmferry.cli.output import Output, perform
from crmferry.errors import UsageError
from crmferry.options.connect import CheckOptions, LoginOptions
from crmferry.secrecy import printable
from crmferry.tasks import DAEMONS


class _Terminal:
    def __init__(self) -> None:
        self.present = sys.stdin is not None and sys.stdin.isatty()
        self._line: Future[str | None] | None = None

    def tell(self, text: str) -> None:
        print(printable(text), file=sys.stderr, flush=True)

    def ask(self, what: str, *, hidden: bool) -> str:
        answer = ""
        if hidden and self.present:
            with contextlib.suppress(EOFError):
                answer = getpass.getpass(f"{what}: ").strip()
        else:
            answer = self._answer(f"{what}: ")
        if not answer:
            raise UsageError(f"No {what} was given. Paste it at the prompt, or pipe it to standard input.")
        return answer

    def agrees(self, question: str) -> bool:
        return self._answer(f"{printable(question)} [y/N] ").lower() in ("y", "yes")

    def next_line(self) -> Future[str | None]:
        # A read cannot be called off, so one that still waits for a pasted address serves the next question.
        if self._line is None or self._line.done():
            self._line = DAEMONS.submit(_read_line)
        return self._line

    def _answer(self, prompt: str) -> str:
        line = self.next_line()
        if self.present:
            print(prompt, end="", file=sys.stderr, flush=True)
        while not wait([line], timeout=0.2).done:  # Windows delivers no Ctrl-C during a wait
            pass
        return line.result() or ""


def _read_line() -> str | None:
    """Unbuffered, so that the process can exit while a thread still waits here."""
    line = b""
    with contextlib.suppress(OSError, ValueError, AttributeError):  # there may be no standard input
        while not line.endswith(b"\n") and (byte := os.read(sys.stdin.fileno(), 1)):
            line += byte
    # PowerShell starts a pipe with a byte-order mark.
    return line.decode("utf-8-sig", errors="replace").strip() if line else None


def _login(account: Account, options: LoginOptions, output: Output) -> int:
    from crmferry.connecting import login

    return perform(lambda _: login.login(options, _Terminal()), output)


login = command(LoginOptions, _login)


@dataclass(frozen=True, kw_only=True)
class _CheckFlags(CheckOptions):
    probe: bool = False
    """Instead, try each undocumented behaviour that crmferry relies on, for a bug report."""


def _check(account: Account, options: _CheckFlags, output: Output) -> int:
    verb = account.probe if options.probe else account.check
    return perform(lambda _: verb(**keywords(options, CheckOptions)), output)


check = command(_CheckFlags, _check)
