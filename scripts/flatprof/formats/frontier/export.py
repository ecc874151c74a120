"""Export `frontier`: the simulator's tables in one folder, with their cells as they were."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from flatprof.formats.export import Export, Exporting
from flatprof.formats.frontier.parts import Part, merged_columns, parts_by_output
from flatprof.formats.frontier.refusals import refuse_unsound
from flatprof.formats.frontier.rules import check
from flatprof.table.csv_writer import write_header, write_rows


def write(job: Exporting) -> None:
    outputs = parts_by_output(job.rows)
    refuse_unsound(outputs, job.rows)
    for name, parts in outputs.items():
        write_table(job.folder / name, parts)
    exported = sum(part.size for parts in outputs.values() for part in parts)
    job.omit("not from a Frontier table", len(job.rows.frame) - exported)


def write_table(path: Path, parts: Sequence[Part]) -> None:
    columns = merged_columns(parts)
    with path.open("wb") as stream:
        write_header(stream, columns)
        for part in parts:
            if part.columns == columns:
                stream.writelines(part.lines())
                continue
            present = set(part.columns)
            for rows in part.cells():
                empty = pa.nulls(len(rows), pa.string())
                write_rows(stream, [rows[name] if name in present else empty for name in columns])


EXPORT = Export(write, check=check)
