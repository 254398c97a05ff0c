"""What it costs to bring a copy of 100,000 contacts up to date."""

import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random

from benchmarks.harness.bench import Bench
from benchmarks.harness.hubspot import GENERAL, SEARCH, HubSpot, least_seconds, serve
from benchmarks.harness.product import expect_copy, query, sync
from benchmarks.harness.report import BenchmarkError, Figure, Target, expect

CONTACTS = 100_000
EDITS = 5
ERASURES = 100
EDITED = "Edited for the benchmark"


def edits(bench: Bench) -> Iterator[Figure]:
    """5 edits among 100,000 contacts, with `--sweep off`"""
    with _loaded(bench) as (hubspot, file):
        edited = _edit(hubspot)
        run = sync(hubspot, file, "--sweep", "off")
        expect("Edited contacts", _edited_in(file), edited)
        expect_copy(hubspot, file)
    yield Figure("Calls", run.calls, target=Target("at most", 10))
    yield Figure("Time", run.usage.seconds, "s", Target("at most", 2.5))


def edits_commit(bench: Bench) -> Iterator[Figure]:
    """5 edits among 100,000 contacts, by default: how soon they are committed

    The file is locked while a sync runs, so each trial kills one and looks at what it left.
    """

    def committed_by(seconds: float) -> bool:
        with _loaded(bench) as (hubspot, file):
            edited = _edit(hubspot)
            sync(hubspot, file, kill_after=seconds)
            expect_copy(hubspot, file)
            return _edited_in(file) == edited

    # Halving from here tries the target itself, so the step size never decides the verdict.
    early, late = 0.0, 10.0
    if not committed_by(late):
        raise BenchmarkError(f"The edits were not in the file after {late:g} s.")
    while late - early > 0.2:
        middle = (early + late) / 2
        early, late = (early, middle) if committed_by(middle) else (middle, late)
    yield Figure("Earliest kill that left every edit in the file", late, "s", Target("at most", 2.5))
    yield Figure("Latest kill that did not", early, "s")


def erasures(bench: Bench) -> Iterator[Figure]:
    """100 erased among 100,000 contacts, with `--sweep off`"""
    with _loaded(bench) as (hubspot, file):
        for contact in _pick(hubspot, bench.scaled(ERASURES)):
            hubspot.account.erase("contacts", contact)
        run = sync(hubspot, file, "--sweep", "off")
        expect_copy(hubspot, file)
        left = len(hubspot.account.ids("contacts"))
    for way, budget in (("listing", GENERAL), ("searching for", SEARCH)):
        pages = math.ceil(left / budget.page)
        yield Figure(f"Calls, beside {way} all ids", run.calls, target=Target("under", pages))
    yield Figure("Time", run.usage.seconds, "s")
    yield Figure("Least time to list all ids", least_seconds(left, (GENERAL,)), "s")


@contextmanager
def _loaded(bench: Bench) -> Iterator[tuple[HubSpot, Path]]:
    """An untouched account and a copy of it. The load happens once, from a twin with no limits."""
    contacts = bench.scaled(CONTACTS)
    with serve(contacts) as hubspot:
        # Seeded dates move at midnight, and a file loaded before it would no longer match.
        first = hubspot.account.record("contacts", hubspot.account.ids("contacts")[0])
        original = bench.shared / f"contacts-{contacts}-{first.created_at}.duckdb"
        if not original.exists():
            loading = bench.folder() / "hubspot.duckdb"
            with serve(contacts, limited=False) as twin:
                sync(twin, loading)
                expect_copy(twin, loading)
            loading.rename(original)
        file = bench.folder() / "hubspot.duckdb"
        shutil.copyfile(original, file)
        yield hubspot, file
        shutil.rmtree(file.parent)


def _pick(hubspot: HubSpot, count: int) -> set[int]:
    """Contacts from all over the id range, which is the costly case."""
    return set(Random(0).sample(hubspot.account.ids("contacts"), count))


def _edit(hubspot: HubSpot) -> set[int]:
    edited = _pick(hubspot, EDITS)
    for contact in edited:
        hubspot.account.update("contacts", contact, {"firstname": EDITED})
    return edited


def _edited_in(file: Path) -> set[int]:
    return {row[0] for row in query(file, f"SELECT id FROM contacts WHERE firstname = '{EDITED}'")}
