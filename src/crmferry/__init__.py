"""Move data out of and into HubSpot: an exact copy, filtered exports and safe writes."""

from crmferry.api import audit, describe, docs, export, read, status, sync
from crmferry.errors import (
    AuthenticationError,
    CrmferryError,
    DataError,
    DestinationError,
    HubSpotError,
    IncompleteError,
    QuotaError,
    RefusedError,
    ScopeError,
    UnavailableError,
    UsageError,
)
from crmferry.summaries.export import Description, DocsSummary, ExportSummary
from crmferry.summaries.sync import AuditSummary, StatusSummary, SyncSummary

__all__ = [
    "AuditSummary",
    "AuthenticationError",
    "CrmferryError",
    "DataError",
    "Description",
    "DestinationError",
    "DocsSummary",
    "ExportSummary",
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
    "describe",
    "docs",
    "export",
    "read",
    "status",
    "sync",
]
