"""ByteMLPerf's operators: their names over time, and what their tensor shapes mean."""

RENAMED = {
    "indexadd": "index_add",
    "layernorm": "layer_norm",
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "reducescatter": "reduce_scatter",
}

# Dimensions take the names of the later generations' arguments, so that a problem keeps its params.
_ONE_TENSOR = "[[batch_size,dim_size]]"
_SHAPES = {
    **dict.fromkeys(("add", "sub", "mul", "div"), "[[batch_size,dim_size],[batch_size,dim_size]]"),
    **dict.fromkeys(("gemm", "gemv"), "[[M,K],[K,N]]"),
    "batch_gemm": "[[batch_size,M,K],[batch_size,K,N]]",
    "index_add": "[[dst_batch_size,dim_size],[src_batch_size,dim_size]]",
}


def current_name(op: str) -> str:
    op = op.strip().lower()
    return RENAMED.get(op, op)


def usual_shapes(op: str) -> str:
    return _SHAPES.get(op, _ONE_TENSOR)
