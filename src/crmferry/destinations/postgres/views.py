"""Postgres retypes no column that a view uses, so the user's views are dropped and made again as they were."""

from dataclasses import dataclass

from crmferry.destinations.postgres.server import Server
from crmferry.destinations.retyping import GRANTEE

# The views that use the column, or use those that do, each after all that it needs.
# Materialized ones are left to refuse the change, since their rows could not be put back.
_DEPENDENTS = """
    WITH RECURSIVE uses AS (
        SELECT DISTINCT ev_class AS view, refobjid AS used, refobjsubid AS used_column
        FROM pg_depend
        JOIN pg_rewrite AS rule ON classid = 'pg_rewrite'::regclass AND objid = rule.oid
        JOIN pg_class AS class ON class.oid = ev_class
        WHERE refclassid = 'pg_class'::regclass AND relkind = 'v' AND ev_type = '1' AND ev_class <> refobjid
    ), dependents (view, path) AS (
        SELECT view, ARRAY[view] FROM uses JOIN pg_attribute ON (attrelid, attnum) = (used, used_column)
        WHERE used = %s::regclass AND attname = %s
        UNION
        SELECT uses.view, path || uses.view FROM uses JOIN dependents ON used = dependents.view
        WHERE uses.view <> ALL (path)
    )
    SELECT (pg_identify_object('pg_class'::regclass, view, 0)).identity
    FROM dependents GROUP BY view ORDER BY max(cardinality(path)), view
"""
_VIEW = "WITH view AS (SELECT %s::text AS name, * FROM pg_class WHERE oid = %s::regclass)"
_CREATION = f"""{_VIEW}
    SELECT concat(
        'CREATE VIEW ', name, ' WITH (' || array_to_string(reloptions, ', ') || ')', ' AS ', pg_get_viewdef(oid),
        'ALTER VIEW ', name, ' OWNER TO ', relowner::regrole
    ) FROM view
"""
# Default privileges may give the new view more than the old one had.
_REVOCATIONS = f"""{_VIEW}
    SELECT DISTINCT concat('REVOKE ALL ON ', name, ' FROM ', {GRANTEE})
    FROM view, aclexplode(coalesce(relacl, acldefault('r', relowner)))
"""
_BELONGINGS = f"""{_VIEW}, acls (columns, acl) AS (
        SELECT '', coalesce(relacl, acldefault('r', relowner)) FROM view
        UNION ALL
        SELECT ' (' || quote_ident(attname) || ')', attacl FROM view JOIN pg_attribute ON attrelid = oid
    )
    SELECT concat(
        'GRANT ', privilege_type, columns, ' ON ', name, ' TO ', {GRANTEE},
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END
    ) FROM view, acls, aclexplode(acl)
    UNION ALL
    SELECT concat(
        'COMMENT ON ', CASE objsubid WHEN 0 THEN 'VIEW ' ELSE 'COLUMN ' END, name, '.' || quote_ident(attname),
        ' IS ', quote_literal(description)
    ) FROM view JOIN pg_description ON classoid = 'pg_class'::regclass AND objoid = oid
    LEFT JOIN pg_attribute ON (attrelid, attnum) = (objoid, objsubid)
    UNION ALL
    SELECT concat('ALTER VIEW ', name, ' ALTER ', quote_ident(attname), ' SET DEFAULT ', pg_get_expr(adbin, adrelid))
    FROM view JOIN pg_attrdef ON adrelid = view.oid JOIN pg_attribute ON (attrelid, attnum) = (adrelid, adnum)
    UNION ALL
    SELECT pg_get_triggerdef(pg_trigger.oid) FROM view JOIN pg_trigger ON tgrelid = view.oid
    UNION ALL
    SELECT pg_get_ruledef(pg_rewrite.oid) FROM view JOIN pg_rewrite ON ev_class = view.oid AND ev_type <> '1'
"""


@dataclass(frozen=True)
class View:
    name: str
    """Quoted, and with its schema."""
    creation: list[str]
    belongings: list[str]

    def restore(self, server: Server) -> None:
        server.run(*self.creation)
        server.run(*_statements(server, _REVOCATIONS, self.name), *self.belongings)


def using(server: Server, table: str, column: str) -> list[View]:
    """The views that must go for the column to change, in the order in which they can be made again."""
    return [
        View(name, _statements(server, _CREATION, name), _statements(server, _BELONGINGS, name))
        for (name,) in server.query(_DEPENDENTS, table, column)
    ]


def _statements(server: Server, query: str, view: str) -> list[str]:
    return [statement for (statement,) in server.query(query, view, view)]
