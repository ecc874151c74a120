"""Format `table`: CSV, TSV, JSON Lines or Parquet, named as the measurements table is."""

import re
from collections.abc import Mapping
from typing import Any

from flatprof.formats.base import Format, InputFile, Reading, Sample
from flatprof.formats.table import containers
from flatprof.formats.table.cells import Cells
from flatprof.formats.table.names import COLUMNS, Naming
from flatprof.formats.table.rows import as_measurements
from flatprof.reading.header import folded

_USUAL_NAMES = {
    "variant": ("config", "provider", "implementation"),
    "device": ("gpu",),
}


def recognise(sample: Sample) -> str | None:
    naming = Naming(sample.options.get("columns", {}))
    return containers.identify(sample, naming.layout)[0]


def read(file: InputFile, reading: Reading) -> None:
    naming = Naming(file.options.get("columns", {}))
    for cells in containers.READERS[file.view](file.path, naming.layout, reading):
        reading.add(as_measurements(cells, naming, file))
        if cells.length and cells.untyped and _ends_in_total(cells):
            reading.notes.append("The last row looks like a total, and was read as a measurement.")


def _ends_in_total(cells: Cells) -> bool:
    return bool(next(iter(cells.columns.values()))[-1].as_py().lower() == "total")


def guess_options(sample: Sample) -> Mapping[str, Any]:
    _, names = containers.identify(sample, Naming({}).layout)
    spelled = {folded(name): name for name in names}
    columns = {
        column: spelled[folded(usual)]
        for column, usual_names in _USUAL_NAMES.items()
        for usual in reversed(usual_names)
        if column not in names and folded(usual) in spelled
    }
    options: dict[str, Any] = {"columns": columns} if columns else {}
    if "op" not in names:
        options["op"] = re.sub(r"\.\w+$", "", sample.name)
    return options


FORMAT = Format(
    recognise=recognise,
    read=read,
    suffixes=(".csv", ".tsv", ".jsonl", ".ndjson", ".parquet"),
    options={
        "op": {"type": "string", "description": "The op of rows that name none."},
        "columns": {
            "type": "object",
            "description": "The file's own name for a column of the measurements table.",
            "properties": {name: {"type": "string", "minLength": 1} for name in COLUMNS},
            "additionalProperties": False,
        },
    },
    guess_options=guess_options,
)
