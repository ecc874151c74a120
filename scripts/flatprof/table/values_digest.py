"""A digest of a table's values that ignores batching, encoding and the pyarrow release."""

import hashlib

import pyarrow as pa
import pyarrow.compute as pc

from flatprof.digest import json_digest
from flatprof.table.columns import sole_value, text_bytes
from flatprof.table.schema import SCHEMA, TEXT_COLUMNS

_SLICE_ROWS = 8192


class ValuesDigest:
    """Each column feeds two streams: its values end to end, and their lengths (-1 for null)."""

    def __init__(self) -> None:
        self._streams = {name: (hashlib.sha256(), hashlib.sha256()) for name in SCHEMA.names}

    def update(self, batch: pa.RecordBatch) -> None:
        for name, (values, lengths) in self._streams.items():
            column = batch[name]
            if (text := sole_value(column)) is not None:
                content = text.encode()
                lengths.update(len(content).to_bytes(4, "little") * len(column))
                for start in range(0, len(column), _SLICE_ROWS):
                    values.update(content * min(_SLICE_ROWS, len(column) - start))
            elif name in TEXT_COLUMNS:
                sizes = pc.binary_length(column.dictionary).take(column.indices).fill_null(-1)
                lengths.update(sizes.to_numpy().astype("<i4").data)
                present = column.indices.drop_null()
                # In slices, because decoded text can be a thousand times its encoded size.
                for start in range(0, len(present), _SLICE_ROWS):
                    values.update(text_bytes(column.dictionary.take(present[start:][:_SLICE_ROWS])))
            else:
                lengths.update(pc.if_else(column.is_valid(), 8, -1).to_numpy().astype("i1").data)
                layout = "<i8" if name == "count" else "<f8"
                values.update(column.drop_null().to_numpy().astype(layout).data)

    def hexdigest(self) -> str:
        return json_digest(
            {name: [part.hexdigest() for part in parts] for name, parts in self._streams.items()}
        )
