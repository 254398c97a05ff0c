"""How a Postgres column gets a new type quickly. It needs no driver, since a warehouse has another than the copy."""

from collections.abc import Callable, Sequence
from typing import Any

_QUICKLY_REWRITTEN_BYTES = 4 * 2**20

GRANTEE = "CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END"
# What would be lost with the column, other than the views that can be made again.
_ATTACHED = """
    SELECT DISTINCT CASE WHEN rule.ev_type = '1' THEN pg_describe_object('pg_class'::regclass, ev_class, 0)
                    ELSE pg_describe_object(classid, objid, 0) END
    FROM pg_attribute
    JOIN pg_depend ON (refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, attrelid, attnum)
    LEFT JOIN pg_rewrite AS rule ON (classid, objid) = ('pg_rewrite'::regclass, rule.oid)
    WHERE attrelid = %s::regclass AND attname = %s
    AND NOT EXISTS (SELECT FROM pg_class WHERE oid = ev_class AND relkind = 'v' AND ev_type = '1')
    ORDER BY 1
"""
_COLUMN_BELONGINGS = f"""
    WITH held AS (SELECT * FROM pg_attribute WHERE attrelid = %s::regclass AND attname = %s)
    SELECT concat(
        'GRANT ', privilege_type, ' (', quote_ident(attname), ') ON ', attrelid::regclass, ' TO ', {GRANTEE},
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END
    ) FROM held, aclexplode(attacl)
    UNION ALL
    SELECT concat('COMMENT ON COLUMN ', attrelid::regclass, '.', quote_ident(attname), ' IS ', quote_literal(comment))
    FROM held, col_description(attrelid, attnum) AS comment WHERE comment IS NOT NULL
"""


def plan(
    query: Callable[..., Sequence[Sequence[Any]]], table: str, name: str, quoted: str, type_: str
) -> tuple[list[str], list[str]]:
    """The statements that empty and retype a column, and what uses it besides views."""
    attached = [each for (each,) in query(_ATTACHED, table, name)]
    [(size,)] = query("SELECT pg_total_relation_size(%s::regclass)", table)
    if attached or size <= _QUICKLY_REWRITTEN_BYTES:
        return [f"ALTER TABLE {table} ALTER {quoted} TYPE {type_} USING NULL"], attached
    # This rewrites no row. But the dropped column counts towards the table's 1,600 for ever.
    replacing = f"ALTER TABLE {table} DROP {quoted}, ADD {quoted} {type_}"
    return [replacing, *(each for (each,) in query(_COLUMN_BELONGINGS, table, name))], attached
