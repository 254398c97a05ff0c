"""Summaries, for people."""

from crmferry.cli.show import export, sync
from crmferry.summaries.export import Description, DocsSummary, ExportSummary
from crmferry.summaries.sync import AuditSummary, StatusSummary, SyncSummary


def show(summary: object) -> None:
    match summary:
        case SyncSummary():
            sync.show_sync(summary)
        case AuditSummary():
            sync.show_audit(summary)
        case StatusSummary():
            sync.show_status(summary)
        case ExportSummary():
            export.show_export(summary)
        case Description():
            export.show_description(summary)
        case DocsSummary():
            export.show_docs(summary)
