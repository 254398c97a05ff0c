"""Properties of the parsers that we wrote."""

import contextlib
import re
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from crmferry.catalog.schema import Type, fitting_name
from crmferry.catalog.values import parse_column
from crmferry.errors import UsageError
from crmferry.options.parsing import matches, parse_interval, parse_time, split_spec

NEARLY_TYPED = st.text("0123456789.eE+-:TZ ;_٣", max_size=45) | st.text(max_size=8) | st.none()


@given(st.lists(NEARLY_TYPED, min_size=1), st.sampled_from(Type))
def test_every_text_is_either_typed_or_kept(texts, type_):
    values, odd = parse_column(pa.array(texts, pa.string()), type_)
    assert values.type == type_.arrow
    for row, (text, value) in enumerate(zip(texts, values.to_pylist(), strict=True)):
        assert (value is not None) + (odd.get(row) == text and text is not None) == bool(text)


@given(st.decimals(-(10**28), 10**28, places=9), st.sampled_from(["f", "e"]))
def test_a_number_that_fits_is_exact(number, notation):
    assert parse_column(pa.array([format(number, notation)]), Type.DECIMAL)[0].to_pylist() == [
        Decimal(number)
    ]


@given(st.lists(st.text(max_size=80), unique=True), st.integers(20, 63))
def test_column_names_fit_and_never_collide(names, longest):
    taken = set()
    for name in names:
        column = fitting_name(name, longest, taken)
        assert column.lower() not in taken | {"id", ""}
        assert len(column.encode()) <= longest
        taken.add(column.lower())


@given(st.text("ab*%", max_size=6), st.text("abAB", max_size=6))
def test_wildcards_mean_what_a_regular_expression_would(pattern, name):
    assert matches(pattern, name) == bool(re.fullmatch(re.sub("[*%]", ".*", pattern), name, re.IGNORECASE))


@given(st.text("0123456789dhms-:T+Z=;%, now", max_size=30) | st.text())
def test_any_flag_value_is_understood_or_refused(text):
    with contextlib.suppress(UsageError):
        assert parse_time(text, "--start", datetime(2027, 1, 1, tzinfo=UTC)).tzinfo is UTC
    with contextlib.suppress(UsageError):
        assert parse_interval(text, "--every").total_seconds() >= 1
    with contextlib.suppress(UsageError):
        assert all(pattern and value for pattern, value in split_spec(text, "--start"))
