"""Devices, pipes and links as the files that crmferry writes, and a reader that goes away."""

import errno
import io
import os
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import crmferry
from tests.support.processes import served

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="It uses Linux's pipes and devices")

PUSH = ("push", "contacts", "rows.csv", "--dry-run", "--results")
# Each command, the name of its output, and how that begins.
OUTPUTS = {
    "csv": (("export", "contacts"), "out.csv", b"id,"),
    "parquet": (("export", "contacts"), "out.parquet", b"PAR1"),
    "xlsx": (("export", "contacts"), "out.xlsx", b"PK"),
    "results": (PUSH, "out.csv", b"email"),
    "docs": (("docs", "--tables", "owners"), "out.md", b"#"),
}
each_output = pytest.mark.parametrize(("command", "name", "start"), OUTPUTS.values(), ids=OUTPUTS)


@pytest.fixture
def world(make_world):
    Path("rows.csv").write_text("email\nnew@example.com\n")
    return make_world(contacts=2, others=False, contact_properties=41)


def begins(content, start):
    return content.removeprefix("\ufeff".encode()).startswith(start)


@each_output
def test_a_named_pipe_is_written_to(world, cli, command, name, start):
    os.mkfifo(name)
    read = []
    reader = threading.Thread(target=lambda: read.append(Path(name).read_bytes()), daemon=True)
    reader.start()
    assert cli(*command, name)[0] == 0
    assert Path(name).is_fifo()
    reader.join()
    assert begins(read[0], start)


@pytest.mark.parametrize("output", ["csv", "results", "docs"])
def test_a_device_stays_one_and_needs_no_ending(world, cli, output):
    try:
        os.mknod("sink", stat.S_IFCHR | 0o600, os.makedev(1, 3))
        Path("sink").open("wb").close()
    except PermissionError:
        pytest.skip("Only root can make a device.")
    assert cli(*OUTPUTS[output][0], "sink")[0] == 0
    assert Path("sink").is_char_device()


@pytest.mark.parametrize(
    ("command", "name"), [(("export", "contacts"), "a.csv"), (("sync", "--tables", "owners"), "a.duckdb")]
)
def test_a_link_stays_a_link(world, cli, command, name):
    Path(name).symlink_to(f"real_{name}")
    for _ in ("dangling", "whole"):
        assert cli(*command, name)[0] == 0
        assert (Path(name).is_symlink(), Path(f"real_{name}").is_file()) == (True, True)


def test_a_loop_of_links_is_refused(world):
    Path("a.csv").symlink_to("a.csv")
    with pytest.raises(crmferry.UsageError, match=r"Cannot write a\.csv"):
        crmferry.export("contacts", "a.csv")


@pytest.mark.parametrize("output", ["csv", "results", "docs"])
def test_standard_output_by_name_is_appended_to_and_holds_no_summary(world, capfd, output):
    from crmferry.cli import run

    command, name, start = OUTPUTS[output]
    Path(name).symlink_to("/dev/fd/1")
    os.write(1, b"before\n")
    assert run([*command, name]) == 0
    out = capfd.readouterr().out
    assert out.startswith("before\n")
    assert begins(out.encode().removeprefix(b"before\n"), start)
    assert name not in out  # as a summary would name it


def test_a_named_pipe_that_loses_its_reader_is_an_error(make_world):
    make_world(contacts=300, others=False)  # more than a pipe holds
    os.mkfifo("out.jsonl")
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: Path("out.jsonl").open("rb").close())
        with pytest.raises(crmferry.DestinationError, match=r"out\.jsonl: Broken pipe"):
            crmferry.export("contacts", "out.jsonl")


@pytest.mark.slow
def test_a_named_pipe_with_no_reader_holds_up_no_stop(tmp_path):
    os.mkfifo("out.csv")
    with (
        served(tmp_path, contacts=2, others=False) as hub,
        hub.start("export", "contacts", "out.csv") as process,
    ):
        hub.wait_for_calls(2, process)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(1)
        process.terminate()
        assert process.wait(60) == 143
        assert "Traceback" not in process.stderr.read()


class _Closed(io.FileIO):
    def write(self, data):
        raise OSError(self.code, os.strerror(self.code))


@pytest.mark.parametrize("code", [errno.EPIPE, errno.EINVAL], ids=["unix", "windows"])
@pytest.mark.parametrize(
    ("command", "exit_code"),
    [("export contacts", 0), ("describe contacts", 0), ("runs --json", 0), ("status no.duckdb --json", 2)],
)
def test_a_closed_pipe_ends_quietly_and_changes_no_exit_code(
    world, cli, monkeypatch, code, command, exit_code
):
    with _Closed("pipe", "w") as closed, monkeypatch.context() as patch:
        closed.code = code
        patch.setattr(sys, "stdout", io.TextIOWrapper(closed, write_through=True))
        ended, _, said = cli(*command.split())
    assert ended == exit_code
    assert os.strerror(code) not in said
