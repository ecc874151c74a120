"""Two MoE runs merged into one `moe.csv`. At scale 1: 450,000 rows, about 305 MB, all made up."""

import filecmp
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.harness import Figure, new_project, publish, timed
from flatprof.formats.frontier.tables import LOAD_FEATURES, MOE
from flatprof.table.columns import constant_text
from flatprof.table.csv_writer import write_header, write_rows

BASELINE = Path(__file__).parent.parent / "baselines" / "frontier.py"
ROWS_PER_RUN = 225_000
RUNS = {"tp4": (4, 1), "ep8": (8, 8)}
TOKEN_COUNTS = 4096
BLOCK_ROWS = 50_000
SHARES_OF_MEDIAN = {"min": 0.95, "max": 1.1, "mean": 1.01, "median": 1, "std": 0.03}


def moe_columns(rows: np.ndarray, tp: int, ep: int) -> dict[str, pa.Array]:
    """Every row has a key of its own, and times with as many digits as the profiler writes."""
    random = np.random.default_rng([tp, rows[0]])
    seed, tokens = np.divmod(rows, TOKEN_COUNTS)
    tokens += 1
    columns: dict[str, object] = {}
    for operator in MOE.operators:
        median = (0.03 + tokens * 1e-4 / tp) * random.uniform(0.98, 1.02, len(rows))
        for name, share in SHARES_OF_MEDIAN.items():
            columns[f"time_stats.{operator}.{name}"] = median * share
        columns[f"time_stats.{operator}.count"] = 20
    columns |= {name: random.uniform(0, 4, len(rows)).round(7) for name in LOAD_FEATURES}
    columns |= {
        "total_routed_tokens": tokens * 8 // ep,
        "num_tokens": tokens,
        "num_experts": 128,
        "num_experts_per_device": 128 // ep,
        "expert_parallel_size": ep,
        "routing_runtime_path": "standard_fused_topk",
        "routing_assignment_policy": "logit_topk",
        "routing_weight_policy": "softmax",
        "routing_uses_router_logits": "True",
        "gating_runtime_context": "standalone_legacy",
        "gating_runtime_context_impl": "none",
        "router_topk": 8,
        "hidden_dim": 4096,
        "expert_hidden_dim": 1536,
        "use_gated": "True",
        "num_tensor_parallel_workers": tp,
        "load_distribution": "uniform",
        "seed": seed,
        "moe_grouped_gemm_backend": "vllm_fused",
        "measurement_type": "CUDA_EVENT",
        "profiling_precision": "BF16",
        "model_arch": "generic",
        "quant_signature": "none",
        "model_architecture_profile": "generic",
    }
    return {
        name: pa.array(value)
        if isinstance(value, np.ndarray)
        else constant_text(str(value), len(rows))
        for name, value in columns.items()
    }


def generate(root: Path, rows: int, tp: int, ep: int) -> Path:
    path = root / "compute/h20/Qwen3-235B-A22B/moe.csv"
    path.parent.mkdir(parents=True)
    with path.open("wb") as stream:
        for start in range(0, rows, BLOCK_ROWS):
            columns = moe_columns(np.arange(start, min(start + BLOCK_ROWS, rows)), tp, ep)
            if not start:
                write_header(stream, list(columns))
            write_rows(stream, list(columns.values()))
    return path


def run(folder: Path, scale: float, with_baseline: bool) -> Iterator[Figure]:
    rows = max(int(ROWS_PER_RUN * scale), 1)
    paths = [generate(folder / name, rows, *sizes) for name, sizes in RUNS.items()]
    sources = {name: {"format": "frontier", "path": str(folder / name)} for name in RUNS}
    project = new_project(folder / "project", sources, export=["frontier"])
    ours, baseline, note = publish(project), None, ""
    if with_baseline:
        baseline = timed(sys.executable, BASELINE, *paths, folder / "moe.csv", cwd=folder)
        if not filecmp.cmp(folder / "moe.csv", project / "results/p/latest/moe.csv", shallow=False):
            sys.exit("flatprof and the baseline wrote different tables")
        note = f"{ours.peak_gb / baseline.peak_gb:.0%} of the memory"
    megabytes = sum(path.stat().st_size for path in paths) / 1e6
    yield Figure(
        f"Frontier, two MoE runs, {rows * len(RUNS):,} rows, {megabytes:,.0f} MB",
        baseline,
        ours,
        note,
    )
