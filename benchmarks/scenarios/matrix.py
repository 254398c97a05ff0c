"""Every job, through both interfaces, on accounts that nothing was tuned to."""

import csv
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.harness.bench import Bench
from benchmarks.harness.hubspot import HubSpot, Run, serve
from benchmarks.harness.product import CRMFERRY, query
from benchmarks.harness.report import Figure, Target, expect
from benchmarks.scenarios.postgres import database
from crmferry.sandbox import Account

CONNECTIONS = 20
LONG_RUN = 10


@dataclass(frozen=True)
class Shape:
    records: int
    table: str = "contacts"
    tables: str = "contacts"
    settings: dict[str, Any] = field(default_factory=dict)
    prepare: Callable[[Account, int], None] = lambda account, records: None
    call_seconds: float = 0.25
    """How long a full page takes."""
    calls_a_second: float = 19
    calls_a_page: int = 1
    """Two where the property names do not fit in a URL."""
    floor: float = 0
    """Seconds that no job can beat, for a reason that its records do not show."""
    jobs: tuple[str, ...] = ("first sync", "quiet sync", "busy sync", "audit", "export", "push", "undo")

    def least(self, general: float, either: float = 0, searches: float = 0) -> float:
        """Seconds at HubSpot's sustained rates, or at what 20 connections can carry. `either` is in records."""
        listing = min(self.calls_a_second, CONNECTIONS / self.call_seconds)
        both = (
            listing * 100 / self.calls_a_page
            + min(5, (CONNECTIONS - listing * self.call_seconds) / (2 * self.call_seconds)) * 200
        )
        return max(general / listing + either / both, searches / 5, self.floor)


def _forty_tables(account: Account, records: int) -> None:
    for n in range(40):
        account.add_custom_object(f"kind_{n}", links=())
        for _ in range(records // 40):
            account.create(f"kind_{n}", {})


def _long_notes(account: Account, records: int) -> None:
    for n in range(records):
        body = " ".join(f"word{(n * 31 + k * k) % 9973}" for k in range(7000))[:60_000]
        account.create(
            "notes", {"hs_timestamp": "2026-01-01T00:00:00Z", "hs_note_body": body}, at=1_767_225_600_000
        )


def _one_company(account: Account, records: int) -> None:
    company = account.create("companies", {"name": "Everyone's"})
    for id_ in account.ids("contacts"):
        account.link("contacts", id_, "companies", company)


READING = ("first sync", "quiet sync", "audit")
SHAPES = {
    "200k": Shape(200_000, jobs=("first sync", "busy sync", "export")),
    "narrow": Shape(30_000, settings={"contact_properties": 41}),
    "wide": Shape(
        20_000, settings={"contact_properties": 1500}, calls_a_page=2, jobs=("first sync", "audit", "export")
    ),
    # Each table needs its properties and a page.
    "tables": Shape(
        2_000, "custom_kind_0", "custom_kind_*", prepare=_forty_tables, floor=80 / 19, jobs=READING
    ),
    "notes": Shape(12_000, "notes", "notes", prepare=_long_notes, jobs=("first sync", "audit", "export")),
    # One record's links come 500 to a page, one page after another.
    "company": Shape(
        20_000,
        floor=40 * 0.25,
        tables="company_associations",
        settings={"contact_properties": 41},
        prepare=_one_company,
        jobs=READING,
    ),
    "free": Shape(
        30_000, settings={"tier": "free"}, calls_a_second=10, jobs=("first sync", "export", "push")
    ),
    "slow": Shape(
        30_000,
        settings={"latency": 0.1, "latency_per_mb": 1.53},  # a full page is 1.24 MB
        call_seconds=2,
        jobs=("first sync", "export"),
    ),
}


def run_job(hubspot: HubSpot, folder: Path, python: bool, verb: str, *arguments: str, **flags: object) -> Run:
    spelled = [
        f"--{name.replace('_', '-')}" + ("" if value is True else f"={value}")
        for name, value in flags.items()
    ]
    script = f"import crmferry; assert not crmferry.{verb}(*{arguments!r}, **{flags!r}).needs_attention"
    command = [sys.executable, "-c", script] if python else [*CRMFERRY, verb, *arguments, *spelled]
    return hubspot.run(command, folder, {"CRMFERRY_HOME": str(folder / "home")})


def write_edits(account: Account, file: Path, count: int) -> str:
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows(
            [("hs_object_id", "city"), *((id_, "Pushed") for id_ in account.ids("contacts")[:count])]
        )
    return file.name


def _jobs(shape: Shape, hubspot: HubSpot, folder: Path, records: int) -> Iterator[tuple[str, Run, float]]:
    """Each job with the least that it could take. The command line and Python take turns."""
    account, pages, edits = hubspot.account, records / 100, records // 10
    for turn, name in enumerate(shape.jobs):
        python = turn % 2 == 1
        job = lambda *arguments, **flags: run_job(hubspot, folder, python, *arguments, **flags)  # noqa: B023, E731
        if name == "first sync":
            run, least = job("sync", tables=shape.tables), shape.least(0, either=records)
        elif name == "quiet sync":
            run, least = job("sync", tables=shape.tables), shape.least(pages)
        elif name == "busy sync":
            for id_ in account.ids("contacts")[::10]:
                account.update("contacts", id_, {"city": "Moved"})
            run, least = (
                job("sync", tables=shape.tables, sweep="off"),
                shape.least(edits / 100, searches=edits / 200),
            )
            expect(
                "Edits",
                query(folder / "hubspot.duckdb", "SELECT count(*) FROM contacts WHERE city = 'Moved'"),
                [(edits,)],
            )
        elif name == "audit":
            run, least = job("audit"), shape.least(pages * shape.calls_a_page)
        elif name == "export":
            run, least = job("export", shape.table, "out.parquet"), shape.least(pages * shape.calls_a_page)
        elif name == "push":
            run, least = (
                job("push", "contacts", write_edits(account, folder / "in.csv", records // 2)),
                shape.least(pages),
            )
        else:
            run, least = job("undo", "last", yes=True), shape.least(pages)
        yield f"{name} ({'Python' if python else 'command'})", run, least


def scenario(name: str) -> Callable[[Bench], Iterator[Figure]]:
    shape = SHAPES[name]

    def measure(bench: Bench) -> Iterator[Figure]:
        records = bench.scaled(shape.records // 400) * 400
        with serve(records * shape.tables.startswith("co"), others=False, **shape.settings) as hubspot:
            shape.prepare(hubspot.account, records)
            for job, run, least in _jobs(shape, hubspot, bench.folder(), records):
                usage = run.usage
                details = (
                    f"{job}: {usage.seconds:.1f} s beside {least:.1f} s; "
                    f"{run.calls:,} calls, {run.refusals} 429s, {usage.cpu_seconds:.0f} s of CPU"
                )
                yield Figure(
                    details,
                    usage.seconds / least,
                    "times",
                    Target("at most", 1.35) if usage.seconds > LONG_RUN else None,
                )
                yield Figure(f"{job}: peak memory", usage.peak_mb, "MB", Target("under", 1000))

    measure.__doc__ = f"Every job on the account `{name}`, beside the least that the limits allow"
    return measure


def small(bench: Bench) -> Iterator[Figure]:
    """Every command's own time: 50 contacts, no latency"""
    with serve(50, limited=False, others=False) as hubspot, database() as postgres:
        for python in (False, True):
            folder = bench.folder()
            jobs: list[tuple[tuple[str, ...], dict[str, object]]] = []
            for place in ("hubspot.duckdb", "changes.jsonl", postgres):
                named = {"schema": f"s{python:d}"} if place == postgres else {}
                jobs += [(("sync", place), {"tables": "contacts", **named})] * 2 + [
                    (("audit", place), named),
                    (("status", place), named),
                ]
            jobs += [
                (("export", "contacts", f"out.{ending}"), {})
                for ending in ("csv", "jsonl", "parquet", "xlsx")
            ]
            jobs += [
                (("push", "contacts", "out.xlsx"), {}),
                (("push", "contacts", write_edits(hubspot.account, folder / "in.csv", 50)), {}),
            ]
            jobs += [(("undo", "last"), {"yes": True}), (("describe", "contacts"), {})]
            jobs += [(("docs", f"out.{ending}"), {"tables": "contacts"}) for ending in ("md", "docx")]
            for arguments, flags in jobs:
                seconds = run_job(hubspot, folder, python, *arguments, **flags).usage.seconds
                title = " ".join(arguments).replace(postgres, "postgresql://…")
                yield Figure(
                    f"{title} ({'Python' if python else 'command'})", seconds, "s", Target("under", 1.5)
                )
