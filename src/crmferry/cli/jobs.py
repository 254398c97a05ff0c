"""The commands that are a job's options and nothing more."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from cyclopts import Parameter
from docstring_parser.attrdoc import AttributeDocstrings

from crmferry import api
from crmferry.cli.output import PLAIN, Output, perform
from crmferry.errors import UsageError
from crmferry.options.common import ANY_CASE, words_of
from crmferry.options.sync import AuditOptions, SyncOptions
from crmferry.summaries.common import Summary


def command(options: type[Any], run: Callable[[Any, Output], int]) -> Callable[..., int]:
    """A command whose arguments, flags and help are the fields and docstrings of an options class."""

    def call(*arguments: object, output: Output = PLAIN, **flags: object) -> int:
        return run(options(*arguments, **flags), output)

    helps = {
        name: " ".join(text.split())
        for base in options.__mro__[:-1]
        for name, (text, *_) in AttributeDocstrings().get_attr_docs(base).items()
    }
    parameters = [
        each.replace(
            kind=each.kind if each.kind is each.KEYWORD_ONLY else each.POSITIONAL_ONLY,
            annotation=Annotated[
                each.annotation,
                Parameter(help=helps[each.name], show_default=bool(each.default)),
                ANY_CASE if words_of(each.annotation) else Parameter(),
            ],
        )
        for each in inspect.signature(options).parameters.values()
    ]
    parameters.append(
        inspect.Parameter("output", inspect.Parameter.KEYWORD_ONLY, default=PLAIN, annotation=Output)
    )
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


def _writes_events(options: object) -> bool:
    if isinstance(options, AuditOptions):
        return options.destination == "-" and options.repair
    return isinstance(options, SyncOptions) and options.destination == "-"


def _perform(job: Callable[[Any], Summary], options: object, output: Output) -> int:
    if output.json and _writes_events(options):
        raise UsageError("The change events go to standard output, so --json cannot. Use --log-format json.")
    return perform(partial(job, options), output)


def __getattr__(name: str) -> Callable[..., int]:
    """A command is made only when it is called, since finding its help means parsing source."""
    verb = getattr(api, name, None)
    if not isinstance(verb, api.Verb):
        raise AttributeError(name)
    options: Any = verb.options
    return command(options, partial(_perform, verb.run))
