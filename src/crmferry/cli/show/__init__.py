"""Summaries, for people."""

from crmferry.cli.show import sync
from crmferry.summaries.sync import AuditSummary, StatusSummary, SyncSummary


def show(summary: object) -> None:
    match summary:
        case SyncSummary():
            sync.show_sync(summary)
        case AuditSummary():
            sync.show_audit(summary)
        case StatusSummary():
            sync.show_status(summary)
