"""Summaries, for people."""

import contextlib
import sys

from crmferry.cli.show import connect, export, push, sync
from crmferry.summaries.connect import (
    CheckSummary,
    LoginSummary,
    LogoutSummary,
    ProbeSummary,
    ProfilesSummary,
)
from crmferry.summaries.export import Description, DocsSummary, ExportSummary
from crmferry.summaries.push import PushSummary, RunsSummary, UndoSummary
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
        case PushSummary():
            push.show_push(summary)
        case UndoSummary():
            push.show_undo(summary)
        case RunsSummary():
            push.show_runs(summary)
        case ProbeSummary():
            connect.show_probe(summary)
        case CheckSummary():
            connect.show_check(summary)
        case LoginSummary():
            connect.show_login(summary)
        case LogoutSummary():
            connect.show_logout(summary)
        case ProfilesSummary():
            connect.show_profiles(summary)


def aside() -> contextlib.AbstractContextManager[object]:
    """Print to standard error: for a plan that a question follows, or while standard output carries data."""
    return contextlib.redirect_stdout(sys.stderr)
