"""Look-up tables: read whole, and written only where they differ."""

from collections.abc import Hashable, Mapping, Sequence

import pyarrow as pa

from crmferry.catalog.columns import fitting_name
from crmferry.catalog.labels import PIPELINE_OF_STAGE, choices_for, is_owner
from crmferry.catalog.schema import Table
from crmferry.catalog.tables import (
    DEAL_PIPELINES,
    DEAL_STAGES,
    LOOKUPS,
    OWNERS,
    TICKET_PIPELINES,
    TICKET_STAGES,
)
from crmferry.catalog.values import EPOCH
from crmferry.destinations.base import Among
from crmferry.destinations.parts import part_name
from crmferry.hubspot.metadata import Property
from crmferry.hubspot.types import ObjectType
from crmferry.reading.lookups import DESCRIBING, described_types, read_lookup, shortfalls
from crmferry.reading.spans import EVERYTHING
from crmferry.syncing.copy.store import RowDiff
from crmferry.syncing.run import Run

_BY_NAME = {table.name: table for table in LOOKUPS}
_PIPELINES = {
    "deals": (DEAL_PIPELINES.name, DEAL_STAGES.name),
    "tickets": (TICKET_PIPELINES.name, TICKET_STAGES.name),
}


async def fetch(run: Run, table: Table) -> pa.Table:
    state, longest = run.store.state, run.store.destination.limits.longest_name

    def column_names(object_type: ObjectType, _: list[Property]) -> Mapping[str, tuple[str, str]]:
        stored = state.tables[object_type.table].columns if object_type.table in state.tables else {}
        return {
            name: (fitting_name(part_name(object_type.table, column.part), longest), column.name)
            for name, column in stored.items()
            if column.filled
        }

    sensitive = state.copy.choices.sensitive
    return await read_lookup(
        run.catalog, _BY_NAME[table.name], sensitive=sensitive, column_names=column_names
    )


async def diff(run: Run, table: Table) -> RowDiff:
    where, sensitive = [], run.store.state.copy.choices.sensitive
    fresh = await fetch(run, table)
    reasons = await shortfalls(run.catalog, table, sensitive)
    for reason in reasons:
        run.fall_short(table.name, reason)
    # The rows that could not be read stay as they are.
    if table.name in DESCRIBING:
        described, _ = await described_types(run.catalog, sensitive)
        where.append(Among(table.by_name["table_name"], [each.table for each in described]))
    elif reasons:
        where.append(Among(table.by_name["id"], fresh["id"].to_pylist()))
    return await run.writer.ask(run.store.diff, table, fresh, *where)


async def refresh(run: Run, table: Table, *, reread: bool = False) -> None:
    """Write what the catalog has. Unless it was just `reread`, that may be from an earlier poll."""
    found = await diff(run, table)
    await run.writer.put(run.store.mend, found)
    state = run.store.state.tables[table.name]
    read = run.started if reread else max(run.catalog.opened, state.oldest_check or EPOCH)
    state.mark_read(EVERYTHING, min(read, run.started))
    run.completeness[table.name].as_of = state.oldest_check


async def catch_up(run: Run, *, polling: bool) -> None:
    """Reread the look-ups that lack something to which this run's rows refer, so that no join loses those rows."""
    await run.writer.commit()
    synced = {table.name for table in run.lookups if not run.is_out(table.name)}
    # A poll has just read the lists and forms for their rows.
    due = {f"{table.family.parent}s" for table in run.children if polling}
    stale: set[Hashable] = set()
    for table in run.records:
        for column in table.columns:
            definition, values = column.source, table.references.values.get(column.name)
            if not (definition and values):
                continue
            key, names = _listed_in(table.type, definition)
            if synced.intersection(names) and key not in stale:
                known = await choices_for(run.catalog, table.type, definition)
                if known and not values <= known.by_value.keys():
                    stale.add(key)
                    due.update(names)
    for key in stale:
        run.catalog.forget(key)
    # The other types' properties are as old as they were.
    await run.for_each(
        [table for table in run.lookups if table.name in due],
        lambda table: refresh(run, table, reread=table.name not in DESCRIBING),
    )


def _listed_in(object_type: ObjectType, definition: Property) -> tuple[Hashable, Sequence[str]]:
    """The catalog's answer that lists a property's values, and the look-ups that are made of it."""
    if is_owner(definition):
        return "owners", [OWNERS.name]
    if definition.name in (*PIPELINE_OF_STAGE, *PIPELINE_OF_STAGE.values()):
        return ("pipelines", object_type.id), _PIPELINES.get(object_type.table, ())
    level = [definition.data_sensitivity] if definition.sensitive else []
    return ("properties", object_type.id, *level), DESCRIBING
