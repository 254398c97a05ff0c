"""Whether a key may read a table. HubSpot offers no sure way to look that up, so a read is tried."""

from collections.abc import Awaitable

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.names import Entry, Events, Lookup, Objects
from crmferry.catalog.tables import ENGAGEMENTS, FORM_SUBMISSIONS, LIST_MEMBERSHIPS, PROPERTY_HISTORY
from crmferry.errors import RefusedError
from crmferry.hubspot.types import BY_TABLE
from crmferry.reading.lookups import lookup_items


async def refusal(catalog: Catalog, entry: Entry) -> RefusedError | None:
    """Why the table cannot be read, if it cannot. The catalog keeps what is fetched on the way."""
    if isinstance(entry, Lookup):
        return await _refusal_of(lookup_items(catalog, entry.table))
    if isinstance(entry, Events):
        if entry.table == ENGAGEMENTS:
            return (await catalog.access(BY_TABLE["notes"])).refusal
        if entry.table == PROPERTY_HISTORY:
            for each in await catalog.types():
                if not (await catalog.access(each)).refusal:
                    return None
            return (await catalog.access(BY_TABLE["deals"])).refusal
        parents = {LIST_MEMBERSHIPS: catalog.lists, FORM_SUBMISSIONS: catalog.forms}.get(entry.table)
        return await _refusal_of(parents()) if parents else None
    async with tasks.group() as group:
        access = group.create_task(catalog.access(entry.type))
        of_properties = (
            await _refusal_of(catalog.properties(entry.type)) if isinstance(entry, Objects) else None
        )
    return access.result().refusal or of_properties


async def _refusal_of(read: Awaitable[object]) -> RefusedError | None:
    try:
        await read
    except RefusedError as error:
        return error
    return None
