"""Whether a key may read a table. HubSpot offers no sure way to look that up, so a read is tried."""

from collections.abc import Awaitable

from crmferry import tasks
from crmferry.catalog.account import Catalog
from crmferry.catalog.names import Entry, Lookup, Objects
from crmferry.errors import RefusedError
from crmferry.reading.lookups import lookup_items


async def refusal(catalog: Catalog, entry: Entry) -> RefusedError | None:
    """Why the table cannot be read, if it cannot. The catalog keeps what is fetched on the way."""
    if isinstance(entry, Lookup):
        return await _refusal_of(lookup_items(catalog, entry.table))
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
