"""Move data out of and into HubSpot: an exact copy, filtered exports and safe writes."""

from crmferry.api import audit, check, describe, docs, export, push, read, run, runs, status, sync, undo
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
from crmferry.summaries.connect import CheckSummary
from crmferry.summaries.export import Description, DocsSummary, ExportSummary
from crmferry.summaries.push import PushSummary, RunsSummary, UndoSummary
from crmferry.summaries.sync import AuditSummary, StatusSummary, SyncSummary

__all__ = [
    "AuditSummary",
    "AuthenticationError",
    "CheckSummary",
    "CrmferryError",
    "DataError",
    "Description",
    "DestinationError",
    "DocsSummary",
    "ExportSummary",
    "HubSpotError",
    "IncompleteError",
    "PushSummary",
    "QuotaError",
    "RefusedError",
    "RunsSummary",
    "ScopeError",
    "StatusSummary",
    "SyncSummary",
    "UnavailableError",
    "UndoSummary",
    "UsageError",
    "audit",
    "check",
    "describe",
    "docs",
    "export",
    "push",
    "read",
    "run",
    "runs",
    "status",
    "sync",
    "undo",
]
