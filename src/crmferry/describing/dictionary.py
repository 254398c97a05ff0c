"""`docs`: the data dictionary."""

import os
from dataclasses import replace
from importlib import import_module
from itertools import chain
from pathlib import Path

from crmferry import stdout, tasks
from crmferry.catalog.account import Catalog
from crmferry.describing.describe import describe_tables, warn_of_gaps
from crmferry.describing.document import Block, Grid, Heading, Paragraph
from crmferry.describing.job import job_section, job_tables
from crmferry.errors import UsageError
from crmferry.files import is_stream
from crmferry.jobs.file import load_job
from crmferry.jobs.placeholders import has_placeholder
from crmferry.options.export import DocsOptions
from crmferry.options.parsing import split_list
from crmferry.session import Session, metered
from crmferry.summaries.export import DocsSummary, TableInfo
from crmferry.tables.definition import Definition
from crmferry.tables.names import builtin_tables, choose_tables

_WRITERS = {".docx": "word", ".md": "document"}


async def docs(session: Session, options: DocsOptions) -> DocsSummary:
    path = Path(os.fspath(options.file))
    ending = path.suffix.lower() or (".md" if is_stream(path) else "")
    if ending not in _WRITERS:
        raise UsageError(f"The ending of {path} names no format. Use .docx for Word, or .md for Markdown.")
    writer = import_module(f"crmferry.describing.{_WRITERS[ending]}")
    job = load_job(Path(options.job_file), options.job) if options.job else None
    if job and not options.profile and not has_placeholder(profile := job.settings.get("profile")):
        options = replace(options, profile=profile)
    async with session.catalog(options) as catalog:
        of_job = await job_tables(catalog, job) if job else {}
        chosen = (
            of_job
            if job and not options.tables
            else await choose_tables(
                catalog, split_list(options.tables), [], [table.name for table in builtin_tables()]
            )
        )
        for definition in (definition for definition, named in chosen.items() if named):
            if refused := await definition.refusal(catalog):
                raise refused
        with stdout.writing(path) as stream:
            tables = await describe_tables(catalog, list(chosen))
            readable = [definition for definition in chosen if tables[definition.name].readable]
            sections = await tasks.gather(_section(catalog, definition) for definition in readable)
            about_job = await job_section(catalog, job, next(iter(of_job), None)) if job else []
            writer.write(stream, chain(await _title(catalog), about_job, _contents(tables), *sections))
        names = [definition.name for definition in readable]
        return metered(
            DocsSummary(file=str(path), tables=names, warnings=warn_of_gaps(catalog)), catalog.client
        )


async def _title(catalog: Catalog) -> list[Block]:
    account = await catalog.account()
    return [
        Heading(f"HubSpot account {account.id}: data dictionary", 0),
        Paragraph(
            f"As of {catalog.client.now():%Y-%m-%d %H:%M} UTC. The account's time zone is {account.time_zone}, "
            f"and its currency is {account.company_currency}."
        ),
    ]


def _contents(tables: dict[str, TableInfo]) -> list[Block]:
    rows = [
        [name, each.kind, "yes" if each.readable else "no", " and ".join(each.scopes)]
        for name, each in tables.items()
    ]
    return [Heading("Tables", 1), Grid(["Table", "Kind", "Readable with this key", "Scopes"], rows)]


async def _section(catalog: Catalog, definition: Definition) -> list[Block]:
    columns = await definition.describe(catalog)
    if any(each.label for each in columns):
        described = [
            [each.name, each.label or "", each.type, ", ".join(each.traits), each.description or ""]
            for each in columns
        ]
        grid = Grid(["Column", "Label", "Type", "Notes", "Description"], described)
    else:
        grid = Grid(["Column", "Type"], [[each.name, each.type] for each in columns])
    blocks: list[Block] = [Heading(definition.name, 1), grid]
    for title, headers, rows in await definition.legends(catalog, columns):
        if rows:
            blocks += [Heading(title, 2), Grid(headers, rows)]
    return blocks
