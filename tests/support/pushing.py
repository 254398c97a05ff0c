import csv
import re
from dataclasses import fields
from pathlib import Path

from crmferry.summaries.push import Counts

ANSWERS = {
    "usual": {},
    "no trace ids": {"trace_ids_in_results": False, "partial_upsert_conflicts": True},
    "all or nothing": {"partial_update": False, "default_link_keeps_labels": False},
    "neither": {"trace_ids_in_results": False, "partial_update": False, "create_link_keeps_primary": True},
}
STAMP = "2026-12-01T10:00:00Z"


def counts(summary):
    return {
        field.name: getattr(summary, field.name) for field in fields(Counts) if getattr(summary, field.name)
    }


def writes(calls):
    return [
        call
        for call in calls
        if re.search("/batch/(create|update|upsert|archive|associate|labels|write)", call.path)
    ]


def read_csv(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(name, rows):
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return name


def people(count, **more):
    return [{"email": f"p{n}@example.com", "city": f"City {n}", **more} for n in range(count)]
