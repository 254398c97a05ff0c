"""Exports of contacts."""

from collections.abc import Iterator
from pathlib import Path

import duckdb

from benchmarks.harness.bench import Bench
from benchmarks.harness.hubspot import HubSpot, Run, serve
from benchmarks.harness.product import CRMFERRY, expect_contacts
from benchmarks.harness.report import Figure, Target, expect


def export(hubspot: HubSpot, file: Path, *flags: str) -> tuple[Run, list[int]]:
    """The run, and the ids in the file that it wrote."""
    run = hubspot.run([*CRMFERRY, "export", "contacts", str(file), *flags], file.parent)
    ids = [id_ for (id_,) in duckdb.sql(f"SELECT id FROM '{file}'").fetchall()]
    file.unlink()
    return run, ids


def whole(bench: Bench) -> Iterator[Figure]:
    """Export of 100,000 contacts"""
    contacts = bench.scaled(100_000)
    with serve(contacts) as hubspot:
        for ending in ("parquet", "csv", "jsonl"):
            run, ids = export(hubspot, bench.folder() / f"contacts.{ending}")
            expect_contacts(hubspot, ending, ids)
            yield Figure(
                f"{ending}: records a second", contacts / run.usage.seconds, target=Target("at least", 1600)
            )
            yield from run.figures(ending)


def filtered(bench: Bench) -> Iterator[Figure]:
    """Filtered exports from 100,000 contacts"""
    with serve(bench.scaled(100_000)) as hubspot:
        ids = hubspot.account.ids("contacts")
        half, ten = ids[len(ids) // 2 :], ids[-10:]
        run, found = export(hubspot, bench.folder() / "half.parquet", "--where", f"id >= {half[0]}")
        expect("The matches were exported", found == half, True)
        yield Figure(
            f"{len(half):,} matches: records a second",
            len(half) / run.usage.seconds,
            target=Target("at least", 700),
        )
        yield from run.figures(f"{len(half):,} matches")
        run, found = export(hubspot, bench.folder() / "ten.csv", "--where", f"id >= {ten[0]}")
        expect("The ten rows", found, ten)
        yield Figure("Ten rows: time", run.usage.seconds, "s", Target("under", 1.5))
