"""The mark by which crmferry knows its own tables: a comment on one of their columns.

A comment goes when its table is dropped, so a table that a user makes under the same name has none. It survives a
dump and a restore. It names its table, so a copy of that table under another name is the user's.
"""

from collections.abc import Mapping

from crmferry.catalog.schema import SYNCED_AT

Comments = Mapping[str, str | None]
"""Each column of a table, in order, with its comment."""


def _mark(table: str) -> str:
    return f"crmferry created and maintains the table {table}. Keep this sentence."


def is_marked(table: str, comments: Comments) -> bool:
    return any(_mark(table) in comment for comment in comments.values() if comment)


def marking(table: str, comments: Comments) -> tuple[str, str]:
    """A column, and the comment to give it. Users are least likely to comment on `_synced_at` themselves."""
    column = SYNCED_AT.name if SYNCED_AT.name in comments else next(iter(comments))
    return column, " ".join(filter(None, [comments[column], _mark(table)]))
