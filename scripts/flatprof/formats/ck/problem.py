"""What a ckProfiler run measured: by its command line, or else by what it printed."""

import itertools
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from flatprof.formats.ck.operations import (
    BACKWARD_DATA,
    BACKWARD_WEIGHT,
    BATCH_STRIDES,
    CONV_LISTS,
    FORWARD,
    GEMM_SIZES,
    OPERATIONS,
    STRIDES,
)
from flatprof.formats.ck.output import Run
from flatprof.table.params import typed

_PLAIN_WORD = re.compile(r"-?\w[\w.+-]{0,99}")
_TYPE_BYTES = {"f32": 4, "f16": 2, "bf16": 2, "int8": 1, "fp8": 1}
_LAYOUT_OF_A = {"RowMajor": "MK", "ColumnMajor": "KM"}
_LAYOUT_OF_B = {"RowMajor": "KN", "ColumnMajor": "NK"}
_OPS_BY_INSTANCE = {
    "DeviceGroupedConvFwd": FORWARD,
    "DeviceGroupedConvBwdData": BACKWARD_DATA,
    "DeviceGroupedConvBwdWeight": BACKWARD_WEIGHT,
}


@dataclass(frozen=True)
class Problem:
    op: str
    dtype: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)
    split: str = ""  # the one split-K asked for, as the end of a variant
    is_complete: bool = True


def operation_and_arguments(command: Sequence[str]) -> list[str]:
    """A command line from the operation on, without wrappers, paths or redirections."""
    starts = [at for at, word in enumerate(command) if word in OPERATIONS] or [
        at + 1 for at, word in enumerate(command) if os.path.basename(word) == "ckProfiler"
    ]
    return list(itertools.takewhile(_PLAIN_WORD.fullmatch, command[starts[0] :])) if starts else []


def from_command(words: Sequence[str], run: Run) -> Problem:
    op, *arguments = words
    values = _named(op, [typed(word) for word in arguments]) if op in OPERATIONS else None
    if values is None:
        return Problem(op, params={"arguments": [typed(word) for word in arguments]})
    operation = OPERATIONS[op]
    types = operation.data_types[values["data_type"]]
    params = {
        "layout": operation.layouts[values["layout"]],
        "types": types if "_" in types else None,
    }
    if operation.is_convolution:
        params |= {name: values[name] for name in ("G", "N", "K", "C", *CONV_LISTS)}
        params["index_type"] = values.get("index_type") or None
    else:
        if (run.printed.get("M"), run.printed.get("N")) == (values["N"], values["M"]):
            # gemm_universal may swap the two, and then measures what it prints.
            values |= {name: run.printed[name] for name in _printed_sizes(run)}
        params |= _gemm_params(params["layout"], values)
        params["rotating_MB"] = values.get("rotating_MB") or None
    label, name = ("SplitK", "split_k") if operation.is_convolution else ("KBatch", "KBatch")
    is_fixed = isinstance(values.get(name), int) and values[name] > 0
    split = f", {label} {values[name]}" if is_fixed else ""
    return Problem(op, types.partition("_")[0], params, split)


def _named(op: str, arguments: list[Any]) -> dict[str, Any] | None:
    """The arguments by name, if they fit a present or an earlier form of the operation."""
    operation = OPERATIONS[op]
    earlier = [name for name in operation.arguments if name != "index_type"]
    for names in (operation.arguments, (*operation.arguments, *operation.optional), earlier):
        values: dict[str, Any] = {}
        used = 0
        for name in names:
            length = values["num_dim_spatial"] if name in CONV_LISTS else 1
            taken, used = arguments[used : used + length], used + length
            if not taken or not all(type(it) is int or name == "split_k" for it in taken):
                break
            values[name] = taken if name in CONV_LISTS else taken[0]
        else:
            has_type = 0 <= values["data_type"] < len(operation.data_types)
            if (
                used == len(arguments)
                and has_type
                and 0 <= values["layout"] < len(operation.layouts)
            ):
                return values
    return None


def _gemm_params(layout: Any, values: Mapping[str, Any]) -> dict[str, Any]:
    """Strides are given only where they differ from the packed ones, however these were spelled."""
    params = {name: values[name] for name in GEMM_SIZES}
    for matrix, stride, batch_stride in zip(
        (*layout.split("_"), "MN"), STRIDES, BATCH_STRIDES, strict=True
    ):
        rows, packed = values[matrix[0]], values[matrix[1]]
        step = packed if values[stride] < 0 else values[stride]
        if step != packed:
            params[stride] = step
        if values.get(batch_stride, -1) >= 0 and values[batch_stride] != rows * step:
            params[batch_stride] = values[batch_stride]
    return {**params, "BatchCount": values.get("BatchCount")}


def _printed_sizes(run: Run) -> list[str]:
    return [name for name in (*GEMM_SIZES, *STRIDES) if type(run.printed.get(name)) is int]


def from_output(run: Run, op: str | None) -> Problem:
    """Only the plain GEMMs print their whole problem."""
    printed, instance = run.printed, run.any_instance
    layout_a = _LAYOUT_OF_A.get(str(printed.get("ALayout")))
    layout_b = _LAYOUT_OF_B.get(str(printed.get("BLayout")))
    if layout_a and layout_b and len(_printed_sizes(run)) == len((*GEMM_SIZES, *STRIDES)):
        layout = f"{layout_a}_{layout_b}"
        params = {"layout": layout, **_gemm_params(layout, printed)}
        if not op and "KBatch" in printed:
            op = "gemm_splitk" if "SplitK" in instance else "gemm_universal"
        out_type = str(printed.get("datatype", ""))
        if _has_one_type(run, out_type):
            return Problem(op or "gemm", out_type, params)
        return Problem(op or "gemm", None, {**params, "out_type": out_type}, is_complete=False)
    known = (name for start, name in _OPS_BY_INSTANCE.items() if instance.startswith(start))
    family = re.match(r"[A-Za-z]*", instance)
    op = op or next(known, None) or (family and family[0]) or "unknown"
    return Problem(op, None, {**run.tensors, **printed}, is_complete=False)


def _has_one_type(run: Run, out_type: str) -> bool:
    """The line names the output's type only, but its GB/s tells how large the inputs were."""
    if not (run.best and run.best.is_measured and run.best.gbps):
        return True
    m, n, k = (run.printed[name] for name in GEMM_SIZES)
    expected_bytes = (m * k + k * n + m * n) * _TYPE_BYTES.get(out_type, 0)
    return math.isclose(run.best.gbps * run.best.time_us * 1000, expected_bytes, rel_tol=1e-4)
