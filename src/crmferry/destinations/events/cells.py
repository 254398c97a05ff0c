"""Cells as JSON, just as `catalog/cells.py` gives them, but with no Python object for the usual ones."""

from collections import defaultdict
from collections.abc import Mapping

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from crmferry.catalog.cells import converted, for_json
from crmferry.catalog.schema import Type

_END = 2**31


def json_columns(rows: pa.RecordBatch, types: Mapping[str, Type]) -> dict[str, pa.Array]:
    """The columns that have a value. Their nulls stay null."""
    by_type: defaultdict[Type, dict[str, pa.Array]] = defaultdict(dict)
    for name, values in zip(rows.schema.names, rows.columns, strict=True):
        if values.null_count < len(values):
            by_type[types[name]][name] = values
    spelled: dict[str, pa.Array] = {}
    for type_, columns in by_type.items():
        # All at once, since each call into Arrow gives up the interpreter's lock and must queue for it again.
        texts = _as_json(pa.concat_arrays(list(columns.values())), type_)
        spelled |= {name: texts.slice(at * len(rows), len(rows)) for at, name in enumerate(columns)}
    return spelled


def _as_json(values: pa.Array, type_: Type) -> pa.Array:
    if type_ == Type.TIMESTAMP:
        texts = values.cast(pa.timestamp("us")).cast(pa.string())  # 2027-01-02 09:30:02.120000
        texts = pc.binary_replace_slice(pc.replace_substring(texts, ".000000", ""), 23, _END, "")
        return _quoted(pc.binary_replace_slice(texts, 10, 11, "T"), "+00:00")
    texts = values.cast(pa.string())
    match type_:
        case Type.DATE:
            return _quoted(texts)
        case Type.TEXT:
            usual, odd = _quoted(texts), pc.match_substring_regex(texts, r'["\\\x00-\x1f]')
        case Type.DECIMAL:  # Arrow gives zero and tiny numbers an exponent
            usual, odd = pc.ascii_rtrim(pc.ascii_rtrim(texts, "0"), "."), pc.match_substring(texts, "E")
        case _:
            return texts
    if not odd.true_count:
        return usual
    ready = for_json(type_)
    one_by_one = converted(values.filter(odd), lambda value: msgspec.json.encode(ready(value)))
    return pc.replace_with_mask(usual, odd, pa.array(one_by_one, pa.string()))


def _quoted(texts: pa.Array, suffix: str = "") -> pa.Array:
    return pc.binary_replace_slice(pc.binary_replace_slice(texts, _END, _END, f'{suffix}"'), 0, 0, '"')
