"""Schema changes that hold up no reader for as long as a second.

A schema change needs a lock that shuts readers out, and they queue behind it even while it waits for that lock. So
it waits only briefly, and does only what is quick. What cannot be done so is put off.
"""

import contextlib
from collections.abc import Iterator, Sequence

import psycopg
from psycopg import errors

from crmferry.catalog.schema import Column
from crmferry.databases.postgres import cause
from crmferry.destinations import retyping
from crmferry.destinations.base import Blocked
from crmferry.destinations.postgres import views
from crmferry.destinations.postgres.relations import Relation, declared, quote
from crmferry.destinations.postgres.server import Server

_LOCK_WAIT = "250ms"
_LOCKED_SECONDS = 0.6
_VACUUM_WAIT = "2s"  # autovacuum gives way after `deadlock_timeout`, which is one second by default

_HOLDERS = """
    SELECT concat(
        coalesce('process ' || pid, 'a prepared transaction'), ' (',
        concat_ws(
            ', ', 'user ' || usename, nullif(application_name, ''), nullif(backend_type, 'client backend'), state,
            'for ' || date_trunc('second', clock_timestamp() - xact_start)
        ), ')'
    )
    FROM (
        SELECT DISTINCT pid FROM pg_locks
        WHERE granted AND relation = ANY (%s::text[]::regclass[]) AND pid IS DISTINCT FROM pg_backend_pid()
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    ) AS holders LEFT JOIN pg_stat_activity USING (pid)
    ORDER BY xact_start, pid LIMIT 3
"""
_NEEDING = """
    SELECT DISTINCT CASE WHEN ev_class IS NULL THEN pg_describe_object(classid, objid, 0)
                    ELSE pg_describe_object('pg_class'::regclass, ev_class, 0) END
    FROM pg_depend LEFT JOIN pg_rewrite AS rule ON (classid, objid) = ('pg_rewrite'::regclass, rule.oid)
    WHERE (refclassid, refobjid) = ('pg_class'::regclass, %s::regclass) AND deptype = 'n' ORDER BY 1
"""


@contextlib.contextmanager
def briefly(
    server: Server, table: Relation, dependents: Sequence[str] = (), attached: Sequence[str] = ()
) -> Iterator[None]:
    """Lock the table for the block, with these views dropped. Raises `Blocked` if that fails or takes too long.

    `attached` describes the further things of the user's that may be in the way.
    """
    failure: psycopg.Error | None = None
    with contextlib.suppress(Blocked), server.savepoint():
        try:
            with server.within(60):  # this lock shuts out no reader
                server.run(
                    f"SET LOCAL lock_timeout = '{_VACUUM_WAIT}'",
                    f"LOCK {table.name} IN SHARE UPDATE EXCLUSIVE MODE",
                    f"SET LOCAL lock_timeout = '{_LOCK_WAIT}'",
                )
            with server.within(_LOCKED_SECONDS):
                if dependents:
                    # Views first, as a reader locks them. Without CASCADE, so that what else needs them is safe.
                    server.run(f"DROP VIEW {', '.join(dependents)}")
                server.run(f"LOCK {table.name}")
                yield
        except (errors.LockNotAvailable, errors.QueryCanceled) as error:
            failure = error
            raise Blocked from None
        except psycopg.Error as error:
            if not (dependents or attached):
                raise
            failure = error
            raise Blocked from None
    if failure:
        raise _explanation(server, failure, table, dependents, attached)


def _explanation(
    server: Server, error: psycopg.Error, table: Relation, dependents: Sequence[str], attached: Sequence[str]
) -> Blocked:
    yours = " and ".join([*(f"view {name}" for name in dependents), *attached])
    if isinstance(error, errors.LockNotAvailable) or not yours:
        server.run("SELECT pg_stat_clear_snapshot()")
        return Blocked.in_use([holder for (holder,) in server.query(_HOLDERS, [table.name, *dependents])])
    why = (
        "Readers would have had to wait too long."
        if isinstance(error, errors.QueryCanceled)
        else cause(error)
    )
    return Blocked(
        f"It is used by your {yours}. {why[0].upper()}{why[1:]} Drop that, sync, and create it again."
    )


def drop(server: Server, table: Relation) -> None:
    with briefly(server, table, attached=[each for (each,) in server.query(_NEEDING, table.name)]):
        server.run(f"DROP TABLE {table.name}")


def retype(server: Server, table: Relation, column: Column) -> None:
    """Empty the column and give it its new type. The user's views are dropped, and made again as they were."""
    name, type_ = table.spelling(column), declared(column.type)
    dependents = views.using(server, table.name, name)
    statements, attached = retyping.plan(server.query, table.name, name, quote(name), type_)
    with briefly(server, table, [view.name for view in dependents], attached):
        server.run(*statements)
        for view in dependents:
            view.restore(server)
