"""Look-up tables: read whole, and written only where they differ."""

from collections.abc import Mapping

import pyarrow as pa

from crmferry.catalog.columns import fitting_name
from crmferry.catalog.schema import Table
from crmferry.catalog.tables import LOOKUPS
from crmferry.destinations.base import Among
from crmferry.destinations.limits import part_name
from crmferry.hubspot.metadata import Property
from crmferry.hubspot.types import ObjectType
from crmferry.reading.lookups import DESCRIBING, described_types, read_lookup
from crmferry.spans import EVERYTHING
from crmferry.syncing.copy.store import RowDiff
from crmferry.syncing.run import Run

_BY_NAME = {table.name: table for table in LOOKUPS}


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
    where = []
    if table.name in DESCRIBING:
        # The rows of a type that can no longer be read stay, like its table.
        described, faults = await described_types(run.catalog, run.store.state.copy.choices.sensitive)
        where.append(Among(table.by_name["table_name"], [each.table for each in described]))
        for fault in faults:
            run.fall_short(table.name, fault)
    return await run.writer.ask(run.store.diff, table, await fetch(run, table), *where)


async def refresh(run: Run, table: Table) -> None:
    found = await diff(run, table)
    await run.writer.put(run.store.mend, found)
    run.store.state.tables[table.name].mark_read(EVERYTHING, run.started)
