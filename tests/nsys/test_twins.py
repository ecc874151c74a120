import pytest

from support.direct import read

CONTENT = {
    "sqlite": "made/made_xla_spellings.sqlite",
    "report": "pdl_2p2c.nsys-rep",
    "kernels": "expected/pdl_2p2c_cuda_gpu_kern_sum.csv",
    "trace": "expected/pdl_2p2c_cuda_gpu_trace.csv",
    "console": "expected/pdl_2p2c.stdout_first.txt",
    "ranges": "expected/made_xla_spellings_nvtx_kern_sum.csv",
    "rounded ranges": "expected/made_xla_spellings.msec_nvtx_kern_sum.csv",
    "aligned ranges": "kiln_c52_nvtx_kern_sum.stdout.txt",
    "host": "kiln_c52_nvtx_sum.csv",
    "other": "maxtext_bf16_16vm.pbtxt",
}

# The files that are read, and those beside them that are not.
FOLDERS = {
    "an export stands for its report and stats": (
        {"run.sqlite": "sqlite"},
        {
            "run.nsys-rep": "report",
            "run_gpukernsum.csv": "kernels",
            "run_nvtx_kern_sum.csv": "ranges",
        },
    ),
    "stats stand for a report": ({"run_cuda_gpu_kern_sum.csv": "kernels"}, {"run.qdrep": "report"}),
    "ranks all count": (
        {"run.0.sqlite": "sqlite", "run.1.sqlite": "sqlite", "run.10_gpukernsum.csv": "kernels"},
        {"run.0.nsys-rep": "report", "run.1_cuda_gpu_trace.csv": "trace"},
    ),
    "ranks named after the report": (
        {"cuda_gpu_kern_sum_rank0.csv": "kernels", "cuda_gpu_kern_sum_rank1.csv": "kernels"},
        {},
    ),
    "ranks whose banners are alike": ({"node0.txt": "console", "node1.txt": "console"}, {}),
    "complementary reports, no kernel twice": (
        {"run_cuda_gpu_trace.csv": "trace", "run_nvtx_kern_sum.csv": "ranges"},
        {"run_cuda_gpu_kern_sum.csv": "kernels", "run_nvtx_sum.csv": "host", "a.pbtxt": "other"},
    ),
    "a report's variants": (
        {"run_cuda_gpu_kern_sum.csv": "kernels"},
        {"run_cuda_gpu_kern_sum_base.csv": "kernels", "run_cuda_gpu_kern_gb_sum.csv": "kernels"},
    ),
    "exact times and whole names": (
        {"run.usec_nvtx_kern_sum.csv": "ranges"},
        {"run_nvtx_kern_sum.csv": "rounded ranges", "run_nvtx_kern_sum.txt": "aligned ranges"},
    ),
    "a banner names its capture": ({"pdl_2p2c.sqlite": "sqlite"}, {"job.log": "console"}),
    "an empty report is no data": (
        {"run_cuda_gpu_kern_sum.csv": "kernels"},
        {"run_nvtx_kern_sum.csv": None},
    ),
    "folders are apart": ({"a/run.sqlite": "sqlite", "b/run_gpukernsum.csv": "kernels"}, {}),
}


@pytest.mark.parametrize(("wanted", "unwanted"), FOLDERS.values(), ids=FOLDERS)
def test_a_capture_counts_once(samples, tmp_path, wanted, unwanted):
    for name, content in (wanted | unwanted).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        if content:
            (tmp_path / name).symlink_to(samples / CONTENT[content])
        else:
            (tmp_path / name).touch()
    assert {file.name for file in read("nsys", tmp_path).files} == set(wanted)
