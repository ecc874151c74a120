"""Parquet input, batch by batch."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from flatprof.errors import FlatprofError, shorten
from flatprof.reading.streams import compression_of

MAGIC = b"PAR1"
_BATCH_ROWS = 65_536


def column_names(path: Path) -> list[str]:
    with _opened(path) as file:
        return list(file.schema_arrow.names)


def batches(path: Path) -> Iterator[tuple[pa.RecordBatch, Callable[[int], str]]]:
    """Each batch, with all text as `string`, and a function that gives the place of its rows."""
    first_row = 0
    with _opened(path) as file:
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            batch.validate(full=True)
            plain = pa.record_batch(list(map(_plain, batch.columns)), batch.schema.names)
            yield plain, partial(_place, path, first_row)
            first_row += len(batch)


def _place(path: Path, first_row: int, row: int) -> str:
    return f"{path}, row {first_row + row + 1}"


def _plain(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
        return column.cast(pa.string())
    return column


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    if compression := compression_of(path):
        cause = f"it is Parquet inside {compression}"
        raise FlatprofError(path, cause, "Decompress it: Parquet has its own compression.")
    with path.open("rb") as stream:
        try:
            yield pq.ParquetFile(stream, page_checksum_verification=True)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            cause = f"the Parquet data is damaged or cut short ({shorten(str(error), 200)})"
            raise FlatprofError(path, cause, "Copy or write the file again.") from None
