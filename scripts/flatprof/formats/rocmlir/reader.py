"""Format `rocmlir`: .debug tables, winners files and the tuning driver's output."""

from collections.abc import Iterator, Sequence

from flatprof.formats.base import Candidate, Format, InputFile, Reading, Sample
from flatprof.formats.rocmlir import debug, driver, winners
from flatprof.formats.rocmlir.validation import SWEEP
from flatprof.reading.header import find_header

_READERS = {
    "debug": debug.read_debug,
    "winners": winners.read_winners,
    "driver": driver.read_driver,
}


def recognise(sample: Sample) -> str | None:
    if find_header(sample.lines, winners.LAYOUT):
        return "winners"
    # By its name too, so that a table that lost its header fails instead of being passed over.
    if find_header(sample.lines, debug.LAYOUT) or sample.name.endswith(".tsv.debug"):
        return "debug"
    return "driver" if driver.is_driver_output(sample.lines) else None


def read(file: InputFile, reading: Reading) -> None:
    _READERS[file.view](file, reading)


def leave_out(candidates: Sequence[Candidate]) -> Iterator[tuple[Candidate, str]]:
    for candidate in candidates:
        twin = Candidate(f"{candidate.name}.debug", "debug")
        if candidate.view == "winners" and twin in candidates:
            yield candidate, f"the winners of {twin.name}, which is read instead"


FORMAT = Format(
    recognise,
    read,
    suffixes=(".debug",),
    options={
        "problem": {
            "type": "string",
            "description": "The problem string that the tuning driver's output belongs to.",
        }
    },
    leave_out=leave_out,
    sweep=SWEEP,
    read_failure=driver.read_failure,
    usual_export="quicktune",
)
