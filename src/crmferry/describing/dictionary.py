"""`docs`: the data dictionary."""

import os
from dataclasses import replace
from importlib import import_module
from itertools import chain
from pathlib import Path

from crmferry import stdout, tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.labels import PIPELINE_OF_STAGE
from crmferry.catalog.names import Entry, Links, Objects
from crmferry.catalog.tables import EVENTS
from crmferry.describing.describe import describe_columns, describe_tables, warn_of_gaps
from crmferry.describing.document import Block, Grid, Heading, Paragraph
from crmferry.describing.job import job_section, job_tables
from crmferry.errors import UsageError
from crmferry.files import is_stream
from crmferry.hubspot.metadata import stages_of
from crmferry.hubspot.types import ObjectType
from crmferry.jobs.file import load_job
from crmferry.jobs.placeholders import has_placeholder
from crmferry.options.export import DocsOptions
from crmferry.options.parsing import split_list
from crmferry.reading.access import refusal
from crmferry.session import Session, metered
from crmferry.summaries.export import DocsSummary, TableInfo

_WRITERS = {".docx": "word", ".md": "markdown"}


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
            else await catalog.choose(split_list(options.tables), [], [table.name for table in EVENTS])
        )
        for entry in (entry for entry, named in chosen.items() if named):
            if refused := await refusal(catalog, entry):
                raise refused
        with stdout.writing(path) as stream:
            tables = await describe_tables(catalog, list(chosen))
            readable = [entry for entry in chosen if tables[entry.name].readable]
            sections = await tasks.gather(_section(catalog, entry) for entry in readable)
            about_job = await job_section(catalog, job, next(iter(of_job), None)) if job else []
            writer.write(stream, chain(await _title(catalog), about_job, _contents(tables), *sections))
        names = [entry.name for entry in readable]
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


async def _section(catalog: Catalog, entry: Entry) -> list[Block]:
    columns = await describe_columns(catalog, entry)
    blocks: list[Block] = [Heading(entry.name, 1)]
    if not isinstance(entry, Objects):
        blocks.append(Grid(["Column", "Type"], [[each.name, each.type] for each in columns]))
        return blocks + (await _link_types(catalog, entry.type) if isinstance(entry, Links) else [])
    described = [
        [each.name, each.label or "", each.type, ", ".join(each.traits), each.description or ""]
        for each in columns
    ]
    blocks.append(Grid(["Column", "Label", "Type", "Notes", "Description"], described))
    staged = {*PIPELINE_OF_STAGE, *PIPELINE_OF_STAGE.values()}
    options = [
        [each.name, "; ".join(each.labelled_options)]
        for each in columns
        if each.options and each.name not in staged
    ]
    if options:
        blocks += [Heading("Options", 2), Grid(["Column", "Values, with their labels"], options)]
    if any(each.name in staged for each in columns):
        blocks += await _pipelines(catalog, entry.type)
    return blocks


async def _pipelines(catalog: Catalog, object_type: ObjectType) -> list[Block]:
    rows = []
    if not await catalog.refusal_of(catalog.pipelines(object_type)):
        rows = [
            [
                str(part)
                for part in (pipeline["id"], pipeline.get("label", ""), stage["id"], stage.get("label", ""))
            ]
            for pipeline in await catalog.pipelines(object_type)
            for stage in stages_of(pipeline)
        ]
    return (
        [Heading("Pipelines", 2), Grid(["Pipeline id", "Pipeline", "Stage id", "Stage"], rows)]
        if rows
        else []
    )


async def _link_types(catalog: Catalog, source: ObjectType) -> list[Block]:
    async def rows_for(target: ObjectType) -> list[list[str]]:
        if not await catalog.can_link(source, target) or await catalog.refusal_of(
            catalog.link_types(source, target)
        ):
            return []
        kinds = await catalog.link_types(source, target)
        return [[target.table, kind.category, str(kind.type_id), kind.label or ""] for kind in kinds]

    rows = [
        row for found in await tasks.gather(map(rows_for, await catalog.readable_types())) for row in found
    ]
    return (
        [Heading("Link types", 2), Grid(["To table", "Category", "Type id", "Label"], rows)] if rows else []
    )
