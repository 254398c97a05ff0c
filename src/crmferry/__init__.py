"""Move data out of and into HubSpot: an exact copy, filtered exports and safe writes."""

from crmferry.api import audit, status, sync
from crmferry.errors import (
    AuthenticationError,
    CrmferryError,
    DestinationError,
    HubSpotError,
    IncompleteError,
    QuotaError,
    RefusedError,
    ScopeError,
    UnavailableError,
    UsageError,
)
from crmferry.summaries.sync import AuditSummary, StatusSummary, SyncSummary

__all__ = [
    "AuditSummary",
    "AuthenticationError",
    "CrmferryError",
    "DestinationError",
    "HubSpotError",
    "IncompleteError",
    "QuotaError",
    "RefusedError",
    "ScopeError",
    "StatusSummary",
    "SyncSummary",
    "UnavailableError",
    "UsageError",
    "audit",
    "status",
    "sync",
]
