"""`owners`."""

from collections.abc import Iterable

from crmferry.catalog.account import Catalog
from crmferry.catalog.schema import Column, Table, Type, flag_columns, text_columns
from crmferry.hubspot import metadata
from crmferry.tables.lookups import TIMES, Item, Lookup


class Owners(Lookup):
    table = Table(
        "owners",
        (
            *text_columns("id", "email", "first_name", "last_name", "type"),
            Column("user_id", Type.BIGINT),
            *flag_columns("archived"),
            Column("teams", Type.JSON),
            *TIMES,
        ),
    )
    scopes = metadata.OWNERS_SCOPES

    async def items(self, catalog: Catalog) -> Iterable[Item]:
        # A deactivated owner's user id moves to another field.
        return (
            {**owner, "userId": owner.get("userId") or owner.get("userIdIncludingInactive")}
            for owner in await catalog.owners()
        )


OWNERS = Owners()
