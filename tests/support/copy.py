"""Looking into a copy, as its user would."""

import duckdb

from tests.support import truth

LINK_COLUMNS = "from_id, to_table, to_id, category, type_id, label"


def sql(world, query):
    """The answer's rows as tuples."""
    return [tuple(row.values()) for row in dicts(world, query)]


def dicts(world, query):
    with duckdb.connect(world.destination) as db:
        db.execute("SET TimeZone = 'UTC'")
        answer = db.sql(query)
        return [] if answer is None else answer.to_arrow_table().to_pylist()


def tables(world):
    return {name for (name,) in sql(world, "SELECT table_name FROM information_schema.tables")}


def column_types(world, table):
    query = f"SELECT column_name, data_type FROM information_schema.columns WHERE table_name = '{table}'"
    return dict(sql(world, query))


def ids(world, table):
    return [id_ for (id_,) in sql(world, f"SELECT id FROM {table} ORDER BY id")]


def cell(world, table, id_, column):
    [(value,)] = sql(world, f'SELECT "{column}" FROM {table} WHERE id = {id_}')
    return value


def deleted(world, table):
    rows = sql(world, f"SELECT id, reason, merged_into FROM deleted_records WHERE table_name = '{table}'")
    return {id_: (reason, merged_into) for id_, reason, merged_into in rows}


def assert_records_exact(world, *type_names, **what):
    for name in type_names:
        held = dicts(world, f"SELECT * FROM {truth.table_of(name)}")
        truth.assert_rows_equal(held, world.account, name, **what)


def assert_links_exact(world, *type_names):
    for name in type_names:
        held = sql(world, f"SELECT {LINK_COLUMNS} FROM {truth.links_table_of(name)}")
        assert len(held) == len(set(held))
        assert set(held) == truth.expected_links(world.account, name), name


def assert_exact(world, *type_names):
    """The records and links of these types, or of all that the key may read, equal the account's."""
    type_names = type_names or world.account.readable_types()
    assert_records_exact(world, *type_names)
    assert_links_exact(world, *(name for name in type_names if name != "products"))
