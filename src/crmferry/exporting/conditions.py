"""Reads `--where` conditions into typed values."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, tzinfo
from typing import Any

from crmferry.catalog.headers import Finder
from crmferry.catalog.labels import Choices, fold
from crmferry.catalog.schema import Column, Type
from crmferry.catalog.values import parse, truth
from crmferry.errors import UsageError
from crmferry.options.parsing import parse_time
from crmferry.reading.filters import Condition, Day

_OPERATOR = re.compile(
    r"(==|!=|<>|>=|<=|=|>|<)"
    r"|(?<=\s)(eq|ne|gt|ge|lt|le|contains|in|equals|equal[\s_]*to"
    r"|(?:greater|less)[\s_]*than(?:[\s_]*or[\s_]*equal(?:s|[\s_]*to)?|(?!\s+or\s)))(?=\s|$)"
    r"|(?<=\s)(is\s+(?:not\s+)?empty)\s*$",
    re.IGNORECASE,
)
_WORDS = {
    "eq": "=",
    "equal": "=",
    "==": "=",
    "in": "=",
    "ne": "!=",
    "<>": "!=",
    "gt": ">",
    "greaterthan": ">",
    "ge": ">=",
    "greaterthanorequal": ">=",
    "lt": "<",
    "lessthan": "<",
    "le": "<=",
    "lessthanorequal": "<=",
}
_EXAMPLES = {
    Type.DECIMAL: "a number such as 1000.5",
    Type.BIGINT: "a whole number",
    Type.BOOLEAN: "true or false",
}
_LONGEST = 100_000
_OPERATOR_WITHIN = 1000  # characters from the start


@dataclass(frozen=True)
class ConditionReader:
    finder: Finder
    choices: Callable[[Column], Awaitable[Choices | None]]
    now: datetime
    zone: tzinfo

    async def read(self, text: str) -> Condition:
        column, split = self._column_and_operator(text)
        word, rest = " ".join(split[0].lower().split()), text[split.end() :]
        operator = _WORDS.get(re.sub("[ _]|(s|to)$", "", word), word)
        if operator.startswith("is "):
            return Condition(column, operator)
        choices = await self.choices(column)
        whole = _unquoted(rest)
        several = word == "in" and not (choices and choices.meant(whole))
        texts = _items(_unbracketed(rest)) if several else [whole]
        if not texts or not all(texts):
            raise UsageError(
                f"--where {text!r} has no value. For records without one, say `{column.name} is empty`."
            )
        if operator == "contains" and column.type not in (Type.TEXT, Type.JSON):
            raise UsageError(f"--where: `contains` is for text, and {column.name} is a {column.type}.")
        values = [value for each in texts for value in self._values(column, operator, each, choices)]
        return Condition(column, operator, tuple(values), listed=choices is not None)

    def _column_and_operator(self, text: str) -> tuple[Column, re.Match[str]]:
        if len(text) > _LONGEST:
            raise UsageError(f"--where: a condition can have up to {_LONGEST:,} characters.")
        # A label may have an operator's word in it, as in "Time in stage > 5".
        splits = list(_OPERATOR.finditer(text, 0, _OPERATOR_WITHIN))
        if not splits:
            raise UsageError(
                f"--where cannot use {text!r}. Write a property, then one of = != > >= < <= contains in, then a "
                "value; or a property and `is empty` or `is not empty`. Quote the whole condition."
            )
        split = next(
            (each for each in splits if self.finder.matches(_unquoted(text[: each.start()]))), splits[0]
        )
        name = _unquoted(text[: split.start()])
        if name.lower().endswith(" not") and not self.finder.matches(name):
            raise UsageError(
                f"--where has no `not {split[0]}`. For each value to leave out, give a --where with !=."
            )
        column = self.finder.find(name, "--where")
        self._refuse_compound(text, [each for each in splits if each.start() > split.end()], split.end())
        return column, split

    def _refuse_compound(self, text: str, later: Sequence[re.Match[str]], start: int) -> None:
        """`a = 1 and b = 2` must not pass for a's value. In quotes, it may."""
        if _unquoted(text[start:]) != text[start:].strip():
            return
        for operator in later:
            *joined, name = re.split(
                r"\s(?:and|or|&&?|\|\|?)\s", text[start : operator.start()], flags=re.IGNORECASE
            )
            if joined and self.finder.matches(_unquoted(name)):
                raise UsageError(
                    f"--where takes one condition, not {text!r}. Give --where again for each that must hold, "
                    "and use `in a,b` for either of two values."
                )

    def _values(self, column: Column, operator: str, text: str, choices: Choices | None) -> list[Any]:
        if choices and operator in ("=", "!="):
            if column.multiple and not choices.meant(text):
                return [";".join(_chosen(column, part.strip(), choices)[0] for part in text.split(";"))]
            return _chosen(column, text, choices)
        if choices and operator == "contains":
            named = choices.meant(text) or [each for each in choices.all if fold(text) in fold(each.label)]
            return [text, *(choice.value for choice in named)]
        if column.multiple:
            return [";".join(part.strip() for part in text.split(";"))]
        if column.type in (Type.DATE, Type.TIMESTAMP):
            moment = parse_time(text, f"--where {column.name}", self.now, self.zone)
            if column.type == Type.DATE:
                return [moment.astimezone(self.zone).date()]
            if operator in ("=", "!=") and re.fullmatch(r"\d{4}-\d\d-\d\d", text):
                return [Day(moment, datetime.combine(date.fromisoformat(text), time.max, self.zone))]
            return [moment]
        if column.type == Type.BOOLEAN and (said := truth(text)) is not None:
            return [said]
        try:
            return [parse(text, column.type)]
        except ValueError:
            raise UsageError(
                f"--where: {column.name} takes {_EXAMPLES[column.type]}, not {text!r}."
            ) from None


def _chosen(column: Column, text: str, choices: Choices) -> list[str]:
    if meant := choices.meant(text):
        return [choice.value for choice in meant]
    raise UsageError(f"--where: {column.name} is never {text!r}. {choices.hint(text)}")


def _items(text: str) -> list[str]:
    """Those of a list. One that has a comma in it is quoted."""
    items = re.findall(r"""\s*("[^"]*"(?=\s*(?:[,;]|$))|'[^']*'(?=\s*(?:[,;]|$))|[^,;]+)""", text)
    return [_unquoted(item) for item in items if item.strip()]


def _unquoted(text: str) -> str:
    text = text.strip()
    quoted = len(text) >= 2 and text[0] == text[-1] and text[0] in "'\"" and text[0] not in text[1:-1]
    return text[1:-1] if quoted else text


def _unbracketed(text: str) -> str:
    text = text.strip()
    return text[1:-1] if text[:1] + text[-1:] in ("()", "[]") else text
