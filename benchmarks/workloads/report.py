"""The report of a million rows, alone and compared with a previous profile."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import Figure, new_project, publish, timed

ROWS = 1_000_000
OPS = 40

_WRITE_REPORT = """
import sys, pathlib, flatprof
from flatprof.report.page import write_report
profile, previous = flatprof.load(sys.argv[1]), flatprof.load(sys.argv[2]) if sys.argv[2:] else None
write_report(profile, previous, profile.manifest["findings"], pathlib.Path("report.html"))
"""


def generate(path: Path, rows: int, noise_seed: int) -> None:
    """Made-up GEMM-like ops, nearly every row a problem of its own."""
    random = np.random.default_rng(0)
    op, dtype = random.integers(0, OPS, rows), random.integers(0, 3, rows)
    m, n, k = random.integers(1, 1025, (3, rows)) * 16
    noise = np.random.default_rng(noise_seed).lognormal(0, 0.03, rows)
    columns = {
        "op": pa.array([f"op_{number}" for number in range(OPS)]).take(op),
        "dtype": pa.array(["float8", "float16", "float32"]).take(dtype),
        "time_us": (3 + m * n * k * 2.0**dtype / 4e8) * (1 + op / OPS) * noise,
    }
    pq.write_table(pa.table(columns | {"m": m, "n": n, "k": k}), path)


def run(folder: Path, scale: float, with_baseline: bool) -> Iterator[Figure]:
    rows = int(ROWS * scale)
    source = {"format": "table", "path": "made_up.parquet", "device": "made-up"}
    project = new_project(folder, {"made-up": source})
    profiles: list[Path] = []
    for seed, work in enumerate(("Report", "Report with the change since the previous profile")):
        generate(project / source["path"], rows, seed)
        publish(project)
        profiles.insert(0, (project / "results" / "p" / "latest").resolve())
        timing = timed(sys.executable, "-c", _WRITE_REPORT, *profiles, cwd=project)
        size_mb = (project / "report.html").stat().st_size / 1e6
        yield Figure(f"{work}, {rows:,} rows", None, timing, f"report.html is {size_mb:.1f} MB")
