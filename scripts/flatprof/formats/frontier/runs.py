"""The six profiler runs that `flatprof assemble` takes, in the order of their rows."""

from typing import NamedTuple


class Run(NamedTuple):
    files: tuple[str, ...]
    tp_and_ep: tuple[int, int] | None = None


RUNS = {
    "cuda_common": Run(("linear_op.csv", "attention.csv")),
    "kernel_common": Run(("linear_op_kernel_only.csv", "attention_kernel_only.csv")),
    "cuda_moe_tp4": Run(("moe.csv",), (4, 1)),
    "cuda_moe_ep8": Run(("moe.csv",), (8, 8)),
    "kernel_moe_tp4": Run(("moe_kernel_only.csv",), (4, 1)),
    "kernel_moe_ep8": Run(("moe_kernel_only.csv",), (8, 8)),
}
