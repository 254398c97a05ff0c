"""Exports to standard output, with real processes."""

import sys
from pathlib import Path

import pytest

from tests.support.processes import served

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="It uses Linux's pipes"),
]


@pytest.mark.parametrize("format_", ["csv", "parquet"])
def test_a_stalled_reader_holds_up_no_stop(tmp_path, format_):
    with (
        served(tmp_path, contacts=1000, others=False, contact_properties=400) as hub,
        hub.start("export", "contacts", "--format", format_) as process,
    ):
        process.stdout.buffer.read(50_000)  # past any header, and far from the end
        process.terminate()
        assert process.wait(60) == 143
        assert "Traceback" not in process.stderr.read()


def test_a_full_disk_is_named(tmp_path):
    with served(tmp_path, contacts=5, others=False) as hub, Path("/dev/full").open("w") as full:
        code, _, said = hub.run("export", "contacts", stdout=full)
    assert (code, "Cannot write to standard output: No space left" in said) == (1, True)
