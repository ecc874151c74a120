"""Streaming normalized batches back in the order of their input files."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from flatprof.build.normalize import TABLE_NAME
from flatprof.formats.export import ReadFile
from flatprof.table.columns import Ints, compacted, whole

BATCH_ROWS = 131_072


def read_files(
    source: Mapping[str, Any], tables: Path, reports: Mapping[str, Mapping[str, Any]]
) -> list[ReadFile]:
    """Join a source's plan (see `planning.sources`) with each batch's report, by batch key."""
    files = []
    for name, entry in source["files"].items():
        folder, report = tables / entry["batch"], dict(reports[entry["batch"]][name])
        own_table = report.pop("own_table")
        report["environments"] = report["environments"] + entry.get("environments", [])
        files.append(
            ReadFile(
                source=source["name"],
                name=name,
                format=source["format"],
                digest=entry["digest"],
                case=entry.get("case"),
                table=folder / TABLE_NAME,
                own_table=folder / own_table if own_table else None,
                **report,
            )
        )
    return files


def stream(files: Sequence[ReadFile]) -> Iterator[pa.RecordBatch]:
    """All rows, with the columns `source`, `file` and `origin` (an index into `files`) added."""
    sources = pa.array([file.source for file in files], pa.string()).dictionary_encode()
    names = pa.array([file.name for file in files], pa.string()).dictionary_encode()
    for _, group in itertools.groupby(range(len(files)), lambda index: files[index].source):
        for batch, origin in _source_batches(files, list(group)):
            columns = {"source": sources.take(origin), "file": names.take(origin)}
            columns |= dict(zip(batch.schema.names, batch.columns, strict=True))
            yield compact(pa.record_batch({**columns, "origin": origin}))


def compact(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = [
        compacted(column) if pa.types.is_dictionary(column.type) else column
        for column in batch.columns
    ]
    return pa.record_batch(columns, names=batch.schema.names)


def _source_batches(
    files: Sequence[ReadFile], indices: list[int]
) -> Iterator[tuple[pa.RecordBatch, Ints]]:
    """A table of one file is streamed. Tables of many small files interleave, so are pooled."""
    indices = [index for index in indices if files[index].rows]
    shared = sorted({files[index].table for index in indices if files[index].first_row})
    tables = [_read_whole(path) for path in shared]
    starts = dict(zip(shared, itertools.accumulate(map(len, tables), initial=0), strict=False))
    pool = _pooled(tables) if tables else None
    del tables

    for is_pooled, group in itertools.groupby(indices, lambda index: files[index].table in starts):
        run = list(group)
        if pool is not None and is_pooled:
            counts = np.array([files[index].rows for index in run])
            firsts = np.array(
                [starts[files[index].table] + files[index].first_row for index in run]
            )
            rows = np.repeat(firsts - (np.cumsum(counts) - counts), counts) + np.arange(
                counts.sum()
            )
            origins = np.repeat(np.array(run, np.int32), counts)
            for start in range(0, len(rows), BATCH_ROWS):
                yield pool.take(rows[start:][:BATCH_ROWS]), origins[start:][:BATCH_ROWS]
        else:
            for index in run:
                for batch in _row_groups(files[index].table):
                    yield batch, np.full(len(batch), index, np.int32)


def _read_whole(path: Path) -> pa.Table:
    with pq.ParquetFile(path) as parquet:
        return parquet.read()


def _pooled(tables: list[pa.Table]) -> pa.RecordBatch:
    table = pa.concat_tables(tables).unify_dictionaries()
    return pa.record_batch([whole(column) for column in table.columns], schema=table.schema)


def _row_groups(path: Path) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(path) as parquet:
        for group in range(parquet.num_row_groups):
            yield from filter(len, parquet.read_row_group(group).to_batches())
