"""The jobs as blocking functions. Each takes the fields of its options class as arguments."""

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import Any, Generic, ParamSpec, TypeVar

from crmferry.options.sync import AuditOptions, StatusOptions, SyncOptions
from crmferry.summaries.sync import AuditSummary, StatusSummary, SyncSummary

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


sync = Verb(SyncOptions, SyncSummary, "crmferry.syncing.polls.sync")
audit = Verb(AuditOptions, AuditSummary, "crmferry.syncing.audit.audit")
status = Verb(StatusOptions, StatusSummary, "crmferry.syncing.status.status")
