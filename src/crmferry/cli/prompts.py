"""Questions for the person at the terminal."""

import os
import sys

from crmferry.secrecy import printable


def interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def agrees(question: str) -> bool:
    print(f"{printable(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    # Unbuffered, so that the process can exit while another thread still waits here.
    return os.read(sys.stdin.fileno(), 1024).strip().lower() in (b"y", b"yes")
