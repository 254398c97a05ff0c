"""Which scopes a refused call lacks."""

from collections.abc import Iterable, Sequence, Set

# Older or wider scopes that HubSpot takes in place of the ones that crmferry names.
_ALSO_GRANTS = {
    "tickets": ("crm.objects.tickets.read", "crm.objects.tickets.write"),
    "e-commerce": tuple(
        f"crm.objects.{name}.{use}" for name in ("products", "line_items") for use in ("read", "write")
    ),
    "communication_preferences.read_write": ("communication_preferences.read",),
}


def lacking_scopes(needed: Iterable[str], granted: Set[str]) -> list[str]:
    held = {*granted, *(scope for wider in granted for scope in _ALSO_GRANTS.get(wider, ()))}
    if {"communication_preferences.read", "communication_preferences.write"} <= held:
        held.add("communication_preferences.read_write")
    return [scope for scope in needed if scope not in held]


def scopes_to_add(needed: Sequence[str], named: Iterable[str], granted: Set[str] | None) -> list[str]:
    """The scopes that would lift a 403, or none if the credential has them all.

    The call is known to need all of `needed`, in the order that HubSpot checks them. Its 403 speaks only of the first
    that is lacking, and has `named` any that would do for that one. `granted` is None if HubSpot does not tell.
    """
    # Some names, such as custom-object-read, are HubSpot's own and cannot be ticked.
    tickable = {scope.removesuffix(".v2") for scope in named if "." in scope or scope in needed}
    first = next((at for at, scope in enumerate(needed) if scope in tickable), None)
    if first is None and tickable:
        # HubSpot knows best. A write or sensitive scope would do, but nobody should grant one to read.
        narrowest = min(tickable, key=lambda scope: ("sensitive" in scope, "write" in scope, scope))
        return [] if tickable & (granted or set()) else [narrowest]
    return lacking_scopes(needed[first:], granted or set())
