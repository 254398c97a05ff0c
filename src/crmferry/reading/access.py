"""Whether a key may read a table. HubSpot offers no sure way to look that up, so a read is tried."""

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.names import Entry, Events, Lookup, Objects
from crmferry.catalog.schema import Table
from crmferry.catalog.tables import ENGAGEMENTS, LIST_MEMBERSHIPS, PROPERTY_HISTORY
from crmferry.errors import RefusedError
from crmferry.hubspot.types import BY_TABLE
from crmferry.reading.lookups import lookup_items


async def refusal(catalog: Catalog, entry: Entry) -> RefusedError | None:
    """Why the table cannot be read, if it cannot. The catalog keeps what is fetched on the way."""
    if isinstance(entry, Lookup):
        return await catalog.refusal_of(lookup_items(catalog, entry.table))
    if isinstance(entry, Events):
        return await _refusal_of_events(catalog, entry.table)
    async with tasks.group() as group:
        access = group.create_task(catalog.access(entry.type))
        # Records need their properties, and links the types at their other ends.
        needs = await catalog.refusal_of(
            catalog.properties(entry.type) if isinstance(entry, Objects) else catalog.types()
        )
    return access.result().refusal or needs


async def _refusal_of_events(catalog: Catalog, table: Table) -> RefusedError | None:
    if table == ENGAGEMENTS:
        return (await catalog.access(BY_TABLE["notes"])).refusal
    if table == PROPERTY_HISTORY:
        # Any one readable type will do.
        for each in await catalog.types():
            if not (await catalog.access(each)).refusal:
                return None
        return (await catalog.access(BY_TABLE["deals"])).refusal
    return await catalog.refusal_of(catalog.lists() if table == LIST_MEMBERSHIPS else catalog.forms())
