"""Every format and export, by the module that defines it.

Modules are imported on demand, which keeps a run with nothing to do fast.
"""

from importlib import import_module
from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from flatprof.formats.base import Format
    from flatprof.formats.export import Export

# Each module has a FORMAT. `init --from` tries them in this order, so the general one is last.
FORMATS = {
    "frontier": "flatprof.formats.frontier.reader",
    "bytemlperf": "flatprof.formats.bytemlperf.reader",
    "nsys": "flatprof.formats.nsys.reader",
    "ck": "flatprof.formats.ck.reader",
    "rocmlir": "flatprof.formats.rocmlir.reader",
    "kineto": "flatprof.formats.kineto",
    "ncu": "flatprof.formats.ncu",
    "rocprof": "flatprof.formats.rocprof",
    "nccl": "flatprof.formats.nccl",
    "aiconfigurator": "flatprof.formats.aiconfigurator",
    "table": "flatprof.formats.table",
}

# Each module has an EXPORT.
EXPORTS = {
    "csv": "flatprof.formats.csv_export",
    "frontier": "flatprof.formats.frontier.export",
    "bytemlperf": "flatprof.formats.bytemlperf.export",
    "pgle": "flatprof.formats.nsys.pgle",
    "ck": "flatprof.formats.ck.export",
    "quicktune": "flatprof.formats.quicktune.export",
}


def get_format(name: str) -> "Format":
    return cast("Format", import_module(FORMATS[name]).FORMAT)


def get_export(name: str) -> "Export":
    return cast("Export", import_module(EXPORTS[name]).EXPORT)
