"""A query over a file keeps the file's own row numbers."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from crmferry.errors import UsageError
from tests.support.sources import opened, rows

FILE = b"A title\nname,city,amount\nA,Oslo,1\n\nB,Rome,2\nSubtotal,,3\nC,Oslo,3\n"


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT name FROM source WHERE amount > 1", {5: ["B"], 7: ["C"]}),
        ("FROM Source AS s WHERE s.name = 'C'", {7: ["C", "Oslo", 3]}),
        ("SELECT lower(COLUMNS('name|city')) FROM source LIMIT 1 OFFSET 1", {5: ["b", "rome"]}),
        ("SELECT name FROM source ORDER BY amount DESC LIMIT 1", {7: ["C"]}),
        ("SELECT nullif(name, 'A') FROM source", {5: ["B"], 7: ["C"]}),
        ("SELECT name FROM source WHERE amount = (SELECT max(amount) FROM source)", {7: ["C"]}),
        (
            "SELECT name, land FROM source JOIN (VALUES ('Rome', 'IT')) t(city, land) USING (city)",
            {5: ["B", "IT"]},
        ),
        ("WITH big AS (SELECT name FROM source WHERE amount > 2) FROM big", {7: ["C"]}),
        ("WITH source AS (SELECT name FROM source WHERE amount > 2) FROM source", {7: ["C"]}),
        (
            "SELECT *, 9 FROM (SELECT name, rank() OVER (ORDER BY -amount) r FROM source) WHERE r = 1",
            {7: ["C", 1, 9]},
        ),
    ],
)
def test_a_result_row_has_the_number_of_its_source_row(query, expected):
    with opened(FILE, query=query) as source:
        assert {row.number: list(row.cells) for row in source.rows()} == expected
        assert not any("numbered" in warning for warning in source.warnings)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("SELECT DISTINCT city FROM source ORDER BY 1", [["Oslo"], ["Rome"]]),
        ("SELECT city, count(*) FROM source GROUP BY ALL ORDER BY 1", [["Oslo", 2], ["Rome", 1]]),
        ("SELECT count(*) FROM source", [[3]]),
        ("SELECT name FROM source ORDER BY amount DESC", [["C"], ["B"], ["A"]]),
        ("SELECT unnest([name, city]) FROM source WHERE amount = 2", [["B"], ["Rome"]]),
        ("SELECT 'Z' UNION ALL SELECT name FROM source WHERE amount = 2", [["Z"], ["B"]]),
        ("SELECT concat(*COLUMNS(*)) FROM (FROM source) WHERE amount = 2", [["BRome2"]]),
        ("SELECT t::text FROM (SELECT amount FROM source) t LIMIT 1", [["{'amount': 1}"]]),
    ],
)
def test_rows_that_are_combined_or_reordered_are_counted_from_one(query, expected):
    with opened(FILE, query=query) as source:
        assert [(row.number, list(row.cells)) for row in source.rows()] == list(enumerate(expected, 1))
        assert "numbered as in its result" in source.warnings[-1]


def test_parquet_keeps_its_positions_with_parameters_and_a_limit():
    pq.write_table(pa.table({"amount": range(10)}), "a.parquet", row_group_size=3)
    found = rows("a.parquet", query="FROM source WHERE amount > $1", parameter=[4], limit=2)
    assert [(row.number, *row.cells) for row in found] == [(6, 5), (7, 6)]


def test_a_mistake_is_explained_without_our_own_column():
    with pytest.raises(UsageError, match="nope") as caught:
        rows(FILE, query="SELECT nope FROM (FROM source)")
    assert "position" not in str(caught.value)
