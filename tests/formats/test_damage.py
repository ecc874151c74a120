"""Cut and mutated real files give rows or one clear error."""

import contextlib
import random

import pytest

from flatprof.errors import FlatprofError

SAMPLES = {
    "other/kineto/mi250_rocm62_train.json": "kineto",
    "other/ncu/cc100_details_banners.log": "ncu",
    "other/rocprof/gunrock_results.db": "rocprof",
    "other/rocprofv3/docs2024_kernel_trace.csv": "rocprof",
    "other/rocprofv3/mi250x_jacobi_kernel_stats.csv": "rocprof",
    "other/nccl/h100_v2178_two_tests.log": "nccl",
    "other/aiconfigurator/h200_nccl_2.26.2_nccl_perf.parquet": "aiconfigurator",
    "other/aiconfigurator/b200_vllm_0.20.0_custom_allreduce_perf.txt": "aiconfigurator",
}
TABLES = (
    b'op,m,params,time_ms,count\ngemm,1,"{""k"": [2]}",1.5,3\ngemm,2,,2.5,4\n',
    b'{"op": "a", "m": [1], "time_us": 1.5}\n{"op": "b", "params": {"k": 2}, "gbps": 2}\n',
)
ROUNDS = 25


def damaged(content, seed):
    rng = random.Random(seed)
    if seed % 4 == 0:
        return content[: rng.randrange(len(content))]
    changed = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        changed[rng.randrange(len(changed))] = rng.choice(b'\x00\xff\n",.-#{}[] 9e')
    return bytes(changed)


def survives(read_text, format_name, content):
    for seed in range(ROUNDS):
        with contextlib.suppress(FlatprofError):
            table = read_text(format_name, damaged(content, seed)).table
            assert table[table.status != "ok"].time_us.isna().all(), seed


@pytest.mark.parametrize(("name", "format_name"), SAMPLES.items())
def test_real_files(corpus, read_text, name, format_name):
    survives(read_text, format_name, (corpus / name).read_bytes())


@pytest.mark.parametrize("content", TABLES, ids=["csv", "jsonl"])
def test_tables(read_text, content):
    survives(read_text, "table", content)
