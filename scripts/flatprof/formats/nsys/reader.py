"""Format `nsys`: Nsight Systems reports, their SQLite exports, and `nsys stats` output."""

import re

from flatprof.errors import FlatprofError
from flatprof.formats.base import Format, InputFile, Reading, Sample
from flatprof.formats.nsys import report, twins
from flatprof.formats.nsys.database import read_database
from flatprof.formats.nsys.reports import READ_REPORT_NAME
from flatprof.formats.nsys.stats import read_stats
from flatprof.formats.nsys.tables import scan
from flatprof.formats.nsys.views import View, export_view, report_view
from flatprof.reading import sqlite

_STATS_BANNER = re.compile(
    r"^(?:Processing \[.*\] with \[|Generating SQLite file |SKIPPED: .* does not contain )", re.M
)
_STATS_HEADER = re.compile(r"(?:total[ _]?time|duration)\s*\(\w+\)", re.I)
_LOG_SUFFIXES = (".txt", ".log", ".out")


def recognise(sample: Sample) -> str | None:
    view = _view(sample)
    return view.text() if view else None


def _view(sample: Sample) -> View | None:
    name = sample.name.lower()
    if sample.head.startswith(sqlite.MAGIC):
        return _database_view(sample)
    if not sample.head.strip():
        return View("empty stats") if _is_named_as_stats(name) else None
    if sample.head.startswith(report.MAGIC) or name.endswith(report.SUFFIXES):
        return report_view(sample.head, has_nsys="nsys" in sample.options)
    return View("export") if name.endswith(".sqlite") else _stats_view(sample)


def _database_view(sample: Sample) -> View | None:
    try:
        database = sqlite.Database(sample.path, sample.scratch)
        return export_view(database) if "StringIds" in database.tables() else None
    except FlatprofError:
        is_ours = b"CREATE TABLE StringIds" in sample.head or sample.name.lower().endswith(
            ".sqlite"
        )
        return View("export") if is_ours else None


def _is_named_as_stats(name: str) -> bool:
    return bool(twins.REPORT_NAME.search(name)) and name.endswith((".csv", ".tsv", ".txt"))


def _stats_view(sample: Sample) -> View | None:
    name = sample.name.lower()
    has_banner, is_named = _STATS_BANNER.search(sample.text), _is_named_as_stats(name)
    # In a job's log, the tables may come after any amount of other output.
    is_log = name.endswith(_LOG_SUFFIXES)
    if not (has_banner or is_named or is_log or _STATS_HEADER.search(sample.text)):
        return None
    tables = list(dict.fromkeys(lines.table for lines in scan(sample.path) if lines.table))
    if known := [table for table in tables if table.report]:
        return twins.stats_view(known)
    if has_banner and not tables:
        return View("failed stats" if "\nERROR: " in sample.text else "empty stats")
    if is_named and READ_REPORT_NAME.search(name):
        return twins.stats_view([])
    return View("other stats") if has_banner or is_named else None


def read(file: InputFile, reading: Reading) -> None:
    form = View.parse(file.view).form
    if form == "report":
        read_database(file, reading, report.exported(file))
    elif form == "export":
        read_database(file, reading, sqlite.Database(file.path, file.scratch))
    else:
        read_stats(file, reading)


FORMAT = Format(
    recognise,
    read,
    suffixes=(".sqlite", *report.SUFFIXES),
    options={
        "nsys": {
            "type": "string",
            "minLength": 1,
            "description": "The nsys program that exports reports. By default, the one on PATH."
            " Naming it also puts a report before the stats files beside it.",
        },
        "ranges": {
            "type": "boolean",
            "description": "Whether NVTX ranges give `range` and `hlo` rows. By default they do.",
        },
    },
    leave_out=twins.leave_out,
    usual_export="pgle",
)
