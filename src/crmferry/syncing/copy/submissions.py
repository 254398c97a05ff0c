"""Takes what is withheld or erased out of the submissions that the copy already has."""

from collections.abc import Collection

from crmferry.catalog.cells import tuples
from crmferry.catalog.schema import ID, Table
from crmferry.catalog.tables import FORM_SUBMISSIONS
from crmferry.destinations.base import Among
from crmferry.reading.redacting import redacted
from crmferry.syncing.copy.store import Store

_EMAIL = FORM_SUBMISSIONS.by_name["email"]
_ADDRESSES = ("email", "hs_additional_emails")


def purge(store: Store) -> list[str]:
    """Redact the rows that the copy already has. Gives the forms whose rows changed."""
    changed = []
    table = store.migrated(FORM_SUBMISSIONS)
    form, withheld = table.columns[0], store.state.tables[table.name].withheld
    for form_id in store.destination.read(table.only([form.name]))[form.name].unique().to_pylist():
        of_form = Among(form, [form_id])
        rows = redacted(store.destination.read(table, of_form), withheld)
        if (diff := store.diff(table, rows, of_form)).rows:
            store.mend([diff])
            changed.append(form_id)
    return changed


def erase(store: Store, contacts: str, ids: Collection[int]) -> None:
    """Remove the submissions that have these contacts' addresses. Call this while the copy still has the contacts.

    HubSpot erases them with the contact. If it has kept any, the forms' next sweep brings them back.
    """
    table = store.tracked(FORM_SUBMISSIONS)
    if not (ids and table and _EMAIL in table.columns):
        return
    stored = store.state.tables[contacts].columns
    held = store.migrated(
        Table(contacts, (ID, *(stored[each].column() for each in _ADDRESSES if each in stored)))
    )
    rows = tuples(store.destination.read(held, Among(ID, ids)))
    addresses = {
        each.strip().lower() for _, *cells in rows for cell in cells if cell for each in cell.split(";")
    }
    store.tallies[table.name].deleted += store.remove(table, Among(_EMAIL, addresses)).num_rows
