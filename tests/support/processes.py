"""crmferry as a real process, against a sandbox on loopback."""

import contextlib
import os
import subprocess
import sys
import time

from crmferry.sandbox import Sandbox


class Served:
    def __init__(self, sandbox, url, folder):
        self.sandbox, self.account, self.url, self.folder = sandbox, sandbox.account, url, folder
        self.destination = str(folder / "hubspot.duckdb")
        self.variables = {"HUBSPOT_API_URL": url, "HUBSPOT_TOKEN": sandbox.token}

    def start(self, *arguments, **options):
        pipes = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "stdin": subprocess.DEVNULL,
            "text": True,
        }
        command = [sys.executable, "-m", "crmferry", *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=os.environ | self.variables, **pipes | options)

    def run(self, *arguments, **options):
        process = self.start(*arguments, **options)
        out, err = process.communicate(timeout=100)
        return process.returncode, out, err

    def on_terminal(self, *arguments, typed=""):
        """The exit code, and all that the terminal showed."""
        import pty

        screen, terminal = pty.openpty()
        self.variables |= {"TERM": "xterm", "COLUMNS": "120"}
        process = self.start(*arguments, stdin=terminal, stdout=terminal, stderr=terminal)
        os.close(terminal)
        os.write(screen, typed.encode())
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(screen, 65536):
                shown += chunk
        os.close(screen)
        return process.wait(), shown.decode()

    def wait_for_calls(self, count, process):
        deadline = time.monotonic() + 60
        while self.sandbox.call_count < count:
            if time.monotonic() > deadline:
                process.kill()
            assert process.poll() is None, process.communicate()
            time.sleep(0.005)


@contextlib.contextmanager
def served(folder, **settings):
    sandbox = Sandbox(**{"tier": "unlimited", **settings})
    with sandbox.serve() as url:
        yield Served(sandbox, url, folder)
