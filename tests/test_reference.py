"""The command reference is the real help. After a change to that, run this file to write the page again."""

import io
import re

from rich.console import Console

import crmferry
from crmferry.cli import COMMANDS, app
from tests.support.manual import ROOT

PAGE = ROOT / "docs" / "commands.md"
SHARED = re.compile(r"^╭─ (Connection|Output) .*?╯\n", re.DOTALL | re.MULTILINE)


def help_of(*command):
    screen = Console(file=io.StringIO(), width=110, color_system=None, legacy_windows=False)
    app.help_print(command, console=screen)
    return "".join(line.rstrip() + "\n" for line in screen.file.getvalue().splitlines())


def reference():
    shared = "".join(found[0] for found in SHARED.finditer(help_of("sync")))
    sections = {"Options that the commands share": shared} | {
        name: SHARED.sub("", help_of(name)) for name in COMMANDS
    }
    intro = (
        "# Commands\n\nThe output of `--help`. In Python, a flag is a keyword with underscores for hyphens.\n"
    )
    return intro + "".join(
        f"\n## {title}\n\n```text\n{text.strip()}\n```\n" for title, text in sections.items()
    )


def test_the_reference_is_the_real_help():
    assert PAGE.read_text(encoding="utf-8") == reference(), "Run: uv run python -m tests.test_reference"


def test_completion_knows_the_flags(cli):
    code, out, _ = cli("completion", "bash")
    assert (code, "--exclude-columns" in out, "--dry-run" in out) == (0, True, True)


def test_the_package_root_exports_what_it_says():
    assert all(hasattr(crmferry, name) for name in crmferry.__all__)
    assert all(
        callable(getattr(crmferry, name)) for name in ("sync", "export", "push", "read", "run", "undo")
    )


def test_every_link_in_the_docs_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")]:
        for target, anchor in re.findall(
            r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
        ):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
                ], (page.name, anchor)


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
