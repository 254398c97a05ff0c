"""Runs the demo, and draws its middle as docs/demo.svg: `uv run python docs/demo_picture.py`."""

import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

with tempfile.TemporaryDirectory() as folder:
    command, colour = (
        [sys.executable, "-m", "crmferry", "demo"],
        {"FORCE_COLOR": "1", "TERM": "xterm-256color"},
    )
    shown = subprocess.run(
        command, cwd=folder, env=os.environ | colour, capture_output=True, text=True, check=True
    )
lines = shown.stdout.splitlines()
first, last = (
    next(at for at, line in enumerate(lines) if start in line)
    for start in ("In HubSpot, someone", "Preview a price")
)
console = Console(record=True, width=104, file=io.StringIO())
console.print(Text.from_ansi("\n".join(lines[first : last - 1])))
# Without the web font, so that the picture loads nothing.
picture = re.sub(r"@font-face \{.*?\}", "", console.export_svg(title="crmferry demo"), flags=re.DOTALL)
Path(__file__).with_name("demo.svg").write_text(picture, encoding="utf-8")
