"""Chooses the columns that say which record a row is."""

from collections.abc import Sequence
from dataclasses import replace

from crmferry.catalog.headers import Finder
from crmferry.catalog.labels import fold
from crmferry.catalog.schema import ID
from crmferry.errors import UsageError
from crmferry.hubspot import records
from crmferry.hubspot.metadata import is_key
from crmferry.hubspot.types import ObjectType
from crmferry.options.push import PushOptions
from crmferry.pushing.mapping import Headers, Mapped, is_read_only
from crmferry.pushing.records.columns import is_id

RESULT_ID = "_id"


def choose_keys(
    object_type: ObjectType,
    options: PushOptions,
    *,
    finder: Finder,
    headers: Headers,
    mapped: Sequence[Mapped],
    own_export: bool,
) -> list[Mapped]:
    """The keys, in the order that a row tries them."""
    ids = [replace(each, column=ID) for each in mapped if is_id(each.column)]
    ids.sort(key=_is_called_id)
    key = finder.find(options.key, "--key") if options.key else None
    if key and is_id(key):
        return [_named_id(ids, options.key or "")]

    # Any system's file may have a column `id`.
    doubtful = [each for each in ids if _is_called_id(each) and not each.explicit and not own_export]
    result_id = _result_id(headers)
    if doubtful and not result_id:
        raise UsageError(
            "The source has a column `id`. If it holds HubSpot's record ids, say --key id; if not, say --ignore id."
        )
    if key:
        named = _mapped_to(key.name, mapped)
        if not named:
            raise UsageError(
                f"--key: no column is mapped to {key.name}. Name one with --map COLUMN={key.name}."
            )
        return [named]
    if options.source_key:
        return []

    usual = next((each for each in ids if each not in doubtful), None)
    if not usual and object_type.table == "contacts":
        usual = _mapped_to("email", mapped)
    keys = [each for each in (result_id, usual) if each]
    if not keys and options.mode != "insert":
        raise _no_key(object_type, finder)
    return keys


def _is_called_id(mapped: Mapped) -> bool:
    return fold(mapped.header) == "id"


def _named_id(ids: Sequence[Mapped], name: str) -> Mapped:
    if not ids:
        raise UsageError(
            "--key: the source has no column of record ids. Name one with --map COLUMN=hs_object_id."
        )
    return next((each for each in ids if fold(each.header) == fold(name)), ids[0])


def _result_id(headers: Headers) -> Mapped | None:
    """The ids that a results file gives its rows."""
    position = headers.position(RESULT_ID)
    if position is None or headers.position("_status") is None:
        return None
    return Mapped(ID, RESULT_ID, position)


def _mapped_to(name: str, mapped: Sequence[Mapped]) -> Mapped | None:
    return next((each for each in mapped if each.column.name == name), None)


def _no_key(object_type: ObjectType, finder: Finder) -> UsageError:
    unique = [
        each.name
        for each in finder.columns
        if each.source and is_key(object_type, each.source) and not is_read_only(each)
    ]
    return UsageError(
        f"Nothing says which record a row is. Add a column for {' or '.join([records.ID, *unique])} and name "
        "it with --key, which also takes a property that is not unique, such as a company's domain. Or use "
        "--source-key COLUMN for an id of your own, or --mode insert to create every row."
    )
