"""The commands that are a job's options and nothing more."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from cyclopts import Parameter
from docstring_parser.attrdoc import AttributeDocstrings

from crmferry import Account
from crmferry.account import Verb
from crmferry.cli.output import PLAIN, Output, perform
from crmferry.cli.prompts import agrees, interactive
from crmferry.errors import UsageError
from crmferry.options.common import ANY_CASE, AskingOptions, Options, flags_of, words_of
from crmferry.options.sync import AuditOptions, SyncOptions


def command(options: type[Any], run: Callable[[Account, Any, Output], int]) -> Callable[..., int]:
    """A command whose arguments, flags and help are the fields and docstrings of an options class."""

    def call(*arguments: object, on: Account, output: Output = PLAIN, **flags: object) -> int:
        return run(on, options(*arguments, **flags), output)

    helps = {
        name: " ".join(text.split())
        for base in options.__mro__[:-1]
        for name, (text, *_) in AttributeDocstrings().get_attr_docs(base).items()
    }
    names = {each.name for each in flags_of(options)}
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
        if each.name in names
    ]
    keyword = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    parameters.append(keyword("output", default=PLAIN, annotation=Output))
    parameters.append(keyword("on", annotation=Annotated[Account, Parameter(parse=False)]))
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in parameters}
    return call


def keywords(options: Options, kind: type[Options] | None = None) -> dict[str, Any]:
    """The options as a method of `Account` takes them, or only those that this `kind` has."""
    return {each.name: getattr(options, each.name) for each in flags_of(kind or type(options))}


def _writes_events(options: object) -> bool:
    if isinstance(options, AuditOptions):
        return options.destination == "-" and options.repair
    return isinstance(options, SyncOptions) and options.destination == "-"


def run_verb(name: str, account: Account, options: Options, output: Output) -> int:
    if output.json and _writes_events(options):
        raise UsageError("The change events go to standard output, so --json cannot. Use --log-format json.")
    given = keywords(options)
    if isinstance(options, AskingOptions) and interactive():
        given["approve"] = _approve
    return perform(lambda listener: getattr(account, name)(**given, on_progress=listener), output)


def _approve(plan: object) -> bool:
    from crmferry.cli.show import aside, show

    with aside():
        show(plan)
    return agrees("Go ahead?")


def __getattr__(name: str) -> Callable[..., int]:
    """A command is made only when it is called, since finding its help means parsing source."""
    verb = getattr(Account, name, None)
    if not isinstance(verb, Verb):
        raise AttributeError(name)
    options: Any = verb.options
    return command(options, partial(run_verb, name))
