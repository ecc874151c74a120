"""CSV output with minimal quoting, which pyarrow's own writer does not offer."""

from collections.abc import Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from flatprof.table.columns import sole_value, text_bytes, whole

_SLICE_ROWS = 16384


def write_header(stream: BinaryIO, names: Sequence[str], line_end: str = "\n") -> None:
    write_rows(stream, [pa.array([name], pa.string()) for name in names], line_end)


def write_rows(stream: BinaryIO, columns: Sequence[pa.Array], line_end: str = "\n") -> None:
    """Write one line per row. Nulls become empty cells."""
    cells = [_cells(whole(column)) for column in columns]
    for start in range(0, len(cells[0]), _SLICE_ROWS):
        piece = [column.slice(start, _SLICE_ROWS) for column in cells]
        stream.write(text_bytes(_joined(piece, line_end)))


def csv_lines(columns: Sequence[pa.Array]) -> pa.StringArray:
    """Each row as `write_rows` would write it."""
    return _joined([_cells(whole(column)) for column in columns], "\n")


def _joined(cells: Sequence[pa.Array], line_end: str) -> pa.StringArray:
    texts: list[str | pa.StringArray] = []
    for column in cells[:-1]:
        constant = sole_value(column)
        if constant is not None and texts and isinstance(texts[-1], str):
            texts[-1] += f",{constant}"  # the join's cost goes by cells, not by bytes
        else:
            texts.append(column.cast(pa.string()) if constant is None else constant)
    last = pc.binary_join_element_wise(cells[-1].cast(pa.string()).fill_null(""), line_end, "")
    return pc.binary_join_element_wise(*texts, last, ",", null_handling="replace")


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return pa.DictionaryArray.from_arrays(column.indices, _cells(column.dictionary), safe=False)
    if not pa.types.is_string(column.type):
        return column
    content = bytes(text_bytes(column))
    if not any(special in content for special in (b",", b'"', b"\n", b"\r")):
        return column
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(column, '[,"\r\n]'), quoted, column)
