"""The commands that are a job's options and nothing more."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from cyclopts import Parameter
from docstring_parser.attrdoc import AttributeDocstrings

from crmferry import api
from crmferry.cli.output import PLAIN, Output, fail, perform
from crmferry.cli.show import show, show_aside
from crmferry.errors import UsageError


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
                each.annotation, Parameter(help=helps[each.name], show_default=bool(each.default))
            ],
        )
        for each in inspect.signature(options).parameters.values()
    ]
    parameters.append(
        inspect.Parameter("output", inspect.Parameter.KEYWORD_ONLY, default=PLAIN, annotation=Output)
    )
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    call.__doc__ = options.__doc__
    return call


def job(verb: api.Verb[..., Any]) -> Callable[..., int]:
    options: Any = verb.options

    def run(given: object, output: Output) -> int:
        if not (verb is api.sync and getattr(given, "destination", None) == "-"):
            return perform(lambda: verb.run(given), show, output)
        if output.json:
            return fail(
                UsageError(
                    "The change events go to standard output, so --json cannot. Use --log-format json."
                ),
                output,
            )
        return perform(lambda: verb.run(given), show_aside, output)

    return command(options, run)


def __getattr__(name: str) -> Callable[..., int]:
    """A command is made only when it is called, since finding its help means parsing source."""
    verb = getattr(api, name, None)
    if not isinstance(verb, api.Verb):
        raise AttributeError(name)
    return job(verb)
