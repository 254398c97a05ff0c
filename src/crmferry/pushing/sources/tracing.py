"""Rewrites a query over a file so that each row of its result says which of the file's rows it came from."""

import copy
import json
from pathlib import Path
from typing import Any

import duckdb

_POSITION = "_crmferry_position"
ROW_NUMBER = "file_row_number"  # a column that DuckDB gives every Parquet file, and leaves out of `*`

Node = dict[str, Any]


def traced(connection: duckdb.DuckDBPyConnection, sql: str, path: Path) -> str | None:
    """The query with a last column of positions in `path`. None if it groups, combines or compares whole rows."""
    tree = _parsed(connection, sql)
    if tree["error"] or len(tree["statements"]) != 1:
        return None
    literal = str(path).replace("'", "''")
    file = _select(connection, f"FROM read_parquet('{literal}')")["from_table"]
    if not _Tracer(connection, file).trace(tree["statements"][0]["node"], {}):
        return None
    return _value(connection, "json_deserialize_sql", json.dumps(tree))


class _Tracer:
    def __init__(self, connection: duckdb.DuckDBPyConnection, file: Node) -> None:
        self._connection = connection
        self._file = file

    def trace(self, select: Node, named: dict[str, Node]) -> bool:
        """Adds the position to a SELECT, and to each that it reads from. `named` are the WITH clauses in scope."""
        if select["type"] != "SELECT_NODE" or _merges_rows(select):
            return False
        named = named | {each["key"].lower(): each["value"] for each in select["cte_map"]["map"]}
        table = select["from_table"]
        while table["type"] == "JOIN":
            table = table["left"]
        name = table["table_name"].lower() if table["type"] == "BASE_TABLE" else None
        alias = table["alias"] or name
        kept = {
            "alias": alias,
            "sample": table["sample"],
            "column_name_alias": table.get("column_name_alias"),
        }
        if name in named:
            # A copy in place, since other parts of the query may read the same clause.
            clause = named.pop(name)
            subquery = _select(self._connection, "FROM (SELECT 1)")["from_table"]
            subquery["subquery"]["node"] = copy.deepcopy(clause["query_node"])
            table.clear()
            table.update(subquery, **kept)
            table["column_name_alias"] = table["column_name_alias"] or clause["aliases"]
            name = None
        if name == "source":
            table.clear()
            table.update(self._file, **kept)
            column = [alias, ROW_NUMBER]
        elif table["type"] == "SUBQUERY" and not _uses_whole_rows(select, alias):
            if not self.trace(table["subquery"]["node"], named):
                return False
            for each in select["select_list"]:
                if each["class"] == "STAR" and each["relation_name"].lower() in ("", (alias or "").lower()):
                    each["exclude_list"].append(_POSITION)
            column = [_POSITION]
        else:
            return False
        (position,) = _select(self._connection, f"SELECT x AS {_POSITION}")["select_list"]
        select["select_list"].append(position | {"column_names": column})
        return True


def _merges_rows(select: Node) -> bool:
    is_distinct = any(
        each["type"] == "DISTINCT_MODIFIER" and not each["distinct_on_targets"]
        for each in select["modifiers"]
    )
    return bool(is_distinct or select["group_sets"] or select["aggregate_handling"] != "STANDARD_HANDLING")


def _uses_whole_rows(select: Node, alias: str | None) -> bool:
    """One more column in the table would change what such a query gives."""
    text = json.dumps(select).lower()
    return '"columns": true' in text or f'"column_names": {json.dumps([alias]).lower()}' in text


def _select(connection: duckdb.DuckDBPyConnection, sql: str) -> Node:
    node: Node = _parsed(connection, sql)["statements"][0]["node"]
    return node


def _parsed(connection: duckdb.DuckDBPyConnection, sql: str) -> Node:
    tree: Node = json.loads(_value(connection, "json_serialize_sql", sql))
    return tree


def _value(connection: duckdb.DuckDBPyConnection, function: str, argument: str) -> str:
    return str(connection.execute(f"SELECT {function}(?)", [argument]).fetchall()[0][0])
