"""The jobs as blocking functions. Each takes the fields of its options class as arguments."""

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar

from crmferry.options.connect import CheckOptions, LogoutOptions, ProfilesOptions
from crmferry.options.export import DescribeOptions, DocsOptions, ExportOptions, ReadOptions
from crmferry.options.jobs import RunOptions
from crmferry.options.push import PushOptions, RunsOptions, UndoOptions
from crmferry.options.sync import AuditOptions, StatusOptions, SyncOptions
from crmferry.summaries.common import Summary
from crmferry.summaries.connect import CheckSummary, LogoutSummary, ProbeSummary, ProfilesSummary
from crmferry.summaries.export import Description, DocsSummary, ExportSummary
from crmferry.summaries.push import PushSummary, RunsSummary, UndoSummary
from crmferry.summaries.sync import AuditSummary, StatusSummary, SyncSummary

if TYPE_CHECKING:
    import pyarrow as pa

P = ParamSpec("P")
R = TypeVar("R")


class Verb(Generic[P, R]):
    """Joins a job's options to its coroutine, which is imported only when called, to start quickly."""

    def __init__(self, options: Callable[P, Any], summary: type[R], job: str) -> None:
        self.options = options
        self._module, _, self.__name__ = job.rpartition(".")
        self.__doc__ = options.__doc__
        self.__signature__ = inspect.signature(options).replace(return_annotation=summary)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.run(self.options(*args, **kwargs))

    def run(self, options: object) -> R:
        from crmferry.runtime import run_blocking

        job = getattr(import_module(self._module), self.__name__)
        summary: R = run_blocking(job(options))
        return summary


check = Verb(CheckOptions, CheckSummary, "crmferry.connecting.check.check")
logout = Verb(LogoutOptions, LogoutSummary, "crmferry.connecting.saved.logout")
profiles = Verb(ProfilesOptions, ProfilesSummary, "crmferry.connecting.saved.profiles")
export = Verb(ExportOptions, ExportSummary, "crmferry.exporting.export.export")
describe = Verb(DescribeOptions, Description, "crmferry.describing.describe.describe")
docs = Verb(DocsOptions, DocsSummary, "crmferry.describing.dictionary.docs")
push = Verb(PushOptions, PushSummary, "crmferry.pushing.push.push")
runs = Verb(RunsOptions, RunsSummary, "crmferry.pushing.runs.runs")
undo = Verb(UndoOptions, UndoSummary, "crmferry.pushing.undo.undo")
run = Verb(RunOptions, Summary, "crmferry.running.run")
probe = Verb(CheckOptions, ProbeSummary, "crmferry.connecting.probe.probe")
sync = Verb(SyncOptions, SyncSummary, "crmferry.syncing.polls.sync")
audit = Verb(AuditOptions, AuditSummary, "crmferry.syncing.auditing.audit.audit")
status = Verb(StatusOptions, StatusSummary, "crmferry.syncing.status.status")


def _reader(options: Callable[P, ReadOptions]) -> "Callable[P, pa.RecordBatchReader]":
    def read(*args: P.args, **kwargs: P.kwargs) -> "pa.RecordBatchReader":
        from crmferry.exporting.stream import open_reader

        return open_reader(options(*args, **kwargs))

    read.__doc__ = options.__doc__
    read.__signature__ = inspect.signature(options).replace(  # type: ignore[attr-defined]
        return_annotation="pyarrow.RecordBatchReader"
    )
    return read


read = _reader(ReadOptions)
