"""The examples in the docs, so that they cannot drift."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    each.relative_to(ROOT).as_posix() for each in [*ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]
)
FENCE = re.compile(r'^```(\w*)(?: title="(.+)")?\n((?s:.*?))^```$', re.MULTILINE)
_COMMAND = re.compile(r"^(\$ (?:.*\\\n)*.*\n)((?:(?!\$ ).*\n)*)", re.MULTILINE)


@dataclass
class Command:
    typed: str
    """As the page has it, with its prompt and its line breaks."""
    output: str

    @property
    def line(self):
        return re.sub(r"\s+# .*", "", self.typed[2:].replace("\\\n", " ")).strip()

    @property
    def exit_code(self):
        """A command that should not exit 0 says so in a comment."""
        said = re.search(r"# exits (\d+)", self.typed)
        return int(said[1]) if said else 0


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return [body for kind, _, body in FENCE.findall(text_of(page)) if kind == language]


def commands_in(block):
    found = [Command(*each) for each in _COMMAND.findall(block)]
    assert "".join(each.typed + each.output for each in found) == block, "A command begins with `$ `."
    return found


def commands(page):
    """The arguments of each `$ crmferry …` line."""
    lines = [each.line for block in blocks(page, "console") for each in commands_in(block)]
    return [shlex.split(line)[1:] for line in lines if line.startswith("crmferry ")]
