"""What a source costs follows what it holds."""

import csv
import io
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.sources import opened, rows


@pytest.mark.parametrize("empty", [b"\n", b"\r\n", b",\r\n", b" \n"])
def test_empty_lines_are_passed_over_without_a_step_for_each(empty):
    data = empty * 200 + b"name,city\nA,Oslo\n" + empty * 300_000 + b"B,Rome\n"
    calls = []
    rows(b"name\n")  # for the imports
    sys.setprofile(lambda *_: calls.append(None))
    try:
        found = rows(data)
    finally:
        sys.setprofile(None)
    assert [(row.number, row.cells) for row in found] == [(202, ["A", "Oslo"]), (300_203, ["B", "Rome"])]
    assert len(calls) < 150_000


@given(
    ending=st.sampled_from(["\n", "\r\n"]),
    body=st.lists(
        st.tuples(st.sampled_from([0, 1, 90]), st.sampled_from([0, 1, 90])), min_size=1, max_size=4
    ),
)
def test_empty_lines_within_a_quoted_cell_are_kept_and_counted(ending, body):
    text, expected = io.StringIO(), []
    writer = csv.writer(text, lineterminator=ending)
    writer.writerow(["name", "city"])
    for before, within in body:
        text.write(ending * before)
        expected.append((text.getvalue().count("\n") + 1, ["A", f"x{ending * within}y"]))
        writer.writerow(expected[-1][1])
    assert [(row.number, row.cells) for row in rows(text.getvalue().encode())] == expected


@pytest.mark.parametrize("in_list", [False, True])
def test_a_small_parquet_file_of_long_texts_is_read_a_few_rows_at_a_time(in_list):
    count = 2000
    texts = pa.DictionaryArray.from_arrays([0] + [1] * (count - 1), ["short", "x" * 900_000])
    column = pa.ListArray.from_arrays(range(count + 1), texts) if in_list else texts
    pq.write_table(pa.table({"name": column}), "a.parquet", store_schema=False, write_statistics=False)
    before = pa.total_allocated_bytes()
    with opened("a.parquet") as source:
        found = source.rows()
        assert [len(next(found).cells[0]) for _ in range(2)] == [5, 900_000]
        assert pa.total_allocated_bytes() - before < 100 * 2**20
