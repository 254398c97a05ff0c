"""`stopwatch.py RESULT KILL_AFTER COMMAND...` runs a command and writes what it used to RESULT.

This is a process of its own because a child's peak memory starts at its parent's on Linux, and the
harness holds a whole sandbox.
"""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path


def main(result: str, kill_after: str, *command: str) -> None:
    killed = False

    def kill(*_: object) -> None:
        nonlocal killed
        killed = True
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)

    began = time.perf_counter()
    pid = os.posix_spawnp(command[0], command, os.environ)
    signal.signal(signal.SIGALRM, kill)
    signal.setitimer(signal.ITIMER_REAL, float(kill_after))  # 0 sets no timer
    _, status, used = os.wait4(pid, 0)
    signal.setitimer(signal.ITIMER_REAL, 0)
    usage = {
        "seconds": time.perf_counter() - began,
        "cpu_seconds": used.ru_utime + used.ru_stime,
        "peak_bytes": used.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
        "exit_code": os.waitstatus_to_exitcode(status),
        "killed": killed,
    }
    Path(result).write_text(json.dumps(usage))


if __name__ == "__main__":
    main(*sys.argv[1:])
