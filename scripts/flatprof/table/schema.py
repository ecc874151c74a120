"""The columns of the measurements table, and the one way to build it."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flatprof.table.columns import TEXT, constant_text, encoded, map_distinct, whole
from flatprof.table.dtypes import canonical_dtype

KINDS = ("op", "kernel", "copy", "graph", "range", "hlo")
KEY_COLUMNS = ("kind", "device", "op", "dtype", "params", "variant", "method")
TEXT_COLUMNS = ("source", "file", *KEY_COLUMNS, "status")
NUMBER_COLUMNS = ("time_us", "count", "mean_us", "min_us", "max_us", "std_us", "tflops", "gbps")

SCHEMA = pa.schema(
    [(name, TEXT) for name in TEXT_COLUMNS]
    + [(name, pa.int64() if name == "count" else pa.float64()) for name in NUMBER_COLUMNS]
)

# What a reader gives. `source` and `file` are added at publishing, and `record`, which ties a
# measurement to the format's own table, is dropped there.
READER_SCHEMA = pa.schema([*list(SCHEMA)[2:], ("record", pa.int64())])

_DEFAULTS = {"kind": "op", "params": "{}", "method": "unknown", "status": "ok"}


def measurements(length: int, **columns: Any) -> pa.Table:
    """Rows in `READER_SCHEMA`. Each column is one value for all rows, a list or an array.

    Columns left out are null, except: kind `op`, no params, method `unknown` and status `ok`.
    """
    if unknown := columns.keys() - set(READER_SCHEMA.names):
        raise TypeError(f"not measurement columns: {sorted(unknown)}")
    arrays = {}
    for column in READER_SCHEMA:
        value = columns.get(column.name)
        if column.type == TEXT:
            arrays[column.name] = _text(value, length, _DEFAULTS.get(column.name))
        else:
            arrays[column.name] = _numbers(value, length, column.type)
    arrays["dtype"] = map_distinct(arrays["dtype"], canonical_dtype)
    return pa.Table.from_arrays(list(arrays.values()), schema=READER_SCHEMA)


def _text(value: Any, length: int, default: str | None) -> pa.DictionaryArray:
    if value is None or isinstance(value, str):
        return constant_text(value or default, length)
    if not isinstance(value, pa.Array | pa.ChunkedArray):
        value = pa.array(value, pa.string())
    column = encoded(value).cast(TEXT)
    has_empty = pc.min(pc.binary_length(column.dictionary)).as_py() == 0
    if has_empty or column.dictionary.null_count or (default and column.null_count):
        plain = column.cast(pa.string()).fill_null("")
        absent = pa.scalar(default, pa.string())
        return pc.if_else(pc.equal(plain, ""), absent, plain).dictionary_encode()
    return column


def _numbers(value: Any, length: int, type_: pa.DataType) -> pa.Array:
    if value is None:
        return pa.nulls(length, type_)
    if isinstance(value, int | float):
        value = np.full(length, value)
    if not isinstance(value, pa.Array | pa.ChunkedArray):
        value = pa.array(value)
    return whole(value).cast(type_)
