"""What a run costs when there is nothing to do."""

import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import Figure, Timing, new_project, publish, timed

FILES = 10_000
REPEATS = 5
ONE_RULE = 'rule one:\n    output: "out"\n    shell: "touch {output}"\n'


def median_of(measure: Callable[[], Timing]) -> Timing:
    measure()  # fills the caches, and builds the one-rule workflow
    timings = [measure() for _ in range(REPEATS)]
    return Timing(statistics.median(t.seconds for t in timings), max(t.peak_gb for t in timings))


def run(folder: Path, scale: float, with_baseline: bool) -> Iterator[Figure]:
    files = round(FILES * scale)
    project = new_project(folder / "project", {"s": {"format": "table", "path": "raw"}})
    for number in range(files):
        path = project / f"raw/{number // 100}/{number}.csv"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"op,size,time_us\ngemm,{number + 1},{number + 10}\n")
    publish(project)

    floor = None
    if with_baseline:
        (folder / "Snakefile").write_text(ONE_RULE)
        floor = median_of(lambda: timed("snakemake", "--cores", 2, cwd=folder))
    no_op = median_of(lambda: publish(project))
    yield Figure(f"Nothing changed, {files:,} files", floor, no_op, "against a one-rule workflow")
    yield Figure(
        "`flatprof --help`", None, median_of(lambda: timed("flatprof", "--help", cwd=folder))
    )
