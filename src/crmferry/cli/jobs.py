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
from crmferry.options.sync import SyncOptions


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


def _sync(options: SyncOptions, output: Output) -> int:
    if options.destination == "-" and output.json:
        raise UsageError("The change events go to standard output, so --json cannot. Use --log-format json.")
    return perform(partial(api.sync.run, options), output)


def __getattr__(name: str) -> Callable[..., int]:
    """A command is made only when it is called, since finding its help means parsing source."""
    verb = getattr(api, name, None)
    if not isinstance(verb, api.Verb):
        raise AttributeError(name)
    if verb is api.sync:
        return command(SyncOptions, _sync)
    options: Any = verb.options
    return command(options, lambda given, output: perform(partial(verb.run, given), output))
