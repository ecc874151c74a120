"""A 10,000-case sweep of a program that only prints a made-up time: all else is overhead."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Figure, new_project, publish, timed

CASES = 10_000
FORMAT = r"op,time_us\nnothing,%s\n"


def sweep_project(folder: Path, cases: int) -> Path:
    collect = {
        "command": ["printf", FORMAT, "{n}"],
        "matrix": {"n": list(range(1, cases + 1))},
        "resources": {"gpus": 0},
    }
    return new_project(folder, {"s": {"format": "table", "collect": collect}})


def run(folder: Path, scale: float, with_baseline: bool) -> Iterator[Figure]:
    cases = max(1, round(CASES * scale))
    project = sweep_project(folder / "sweep", cases)
    no_op = loop = None
    if with_baseline:
        publish(small := sweep_project(folder / "small", 1))
        no_op = publish(small)
        script = f'for n in $(seq {cases}); do "$0" "$1" $n > $n.csv; done'
        loop = timed("sh", "-c", script, str(shutil.which("printf")), FORMAT, cwd=small)

    against_no_op = "baseline: a run with nothing to do, over one case"
    planning = timed("snakemake", "--dry-run", "publish", cwd=project)
    yield Figure(f"Plan a sweep of {cases:,} cases", no_op, planning, against_no_op)

    measuring = timed("snakemake", "--cores", 2, "collect", cwd=project)
    added_ms = (measuring.seconds - (loop.seconds if loop else 0)) / cases * 1000
    note = f"adds {added_ms:.1f} ms a case; baseline: a shell loop"
    yield Figure("Run and store its cases", loop, measuring, note)

    yield Figure("Read and publish them", None, publish(project))
    yield Figure("Run again, with nothing to do", no_op, publish(project), against_no_op)
