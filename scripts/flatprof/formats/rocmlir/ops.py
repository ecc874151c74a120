"""rocMLIR's operations: the columns that identify a problem, and the flags that spell it."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

Params = Mapping[str, Any]

# They describe the GPU, so problem strings lack them. Speeds compare only where they agree.
HARDWARE = ("numCU", "numChiplets")
# Problem strings give a convolution's group count, and .debug tables have no column for it.
GROUPS = "Groups"

# One spelling: a filter's `NCHW` (problem strings) and `kc01` (newer tables) are both `kcyx`.
_LAYOUT_LETTERS = {
    "FilterLayout": str.maketrans("NHW01", "kyxyx"),
    "InputLayout": str.maketrans("01", "hw"),
    "OutputLayout": str.maketrans("C01", "khw"),
}
_DIRECTIONS = {"1": "fwd", "2": "bwd", "4": "wrw"}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class Field:
    column: str
    flag: str  # in a problem string
    choices: tuple[Any, ...] = ()  # what a problem string without the flag expands to
    default: Any = None  # what data from before the field existed stands for
    generator_flag: str | None = None  # for rocmlir-gen, where it differs

    @property
    def is_layout(self) -> bool:
        return self.column in _LAYOUT_LETTERS

    @property
    def accepts(self) -> str:
        return self._syntax()[0]

    def parse(self, text: str) -> Any:
        """The value that the text spells, or None if the field does not accept it."""
        return self._syntax()[1](text)

    def _syntax(self) -> tuple[str, Callable[[str], Any]]:
        if self.is_layout:
            letters = _LAYOUT_LETTERS[self.column]
            return "a layout", lambda text: text.translate(letters).lower() or None
        if self.column == "Direction":
            directions = _DIRECTIONS | {name: name for name in self.choices}
            return "a direction (1, 2, 4, fwd, bwd or wrw)", directions.get
        if self.choices or self.default is False:
            return "true or false", lambda text: _BOOLEANS.get(text.lower())
        if self.column.lower().endswith("type"):
            return "a type", str
        least = 0 if self.column.startswith("Padding") else min(self.default or 1, 1)
        return f"a whole number from {least}", partial(_whole_number, least)


def _whole_number(least: int, text: str) -> int | None:
    digits = re.fullmatch(r"(-?[0-9]{1,12})(?:\.0*)?", text)
    return int(digits[1]) if digits and int(digits[1]) >= least else None


@dataclass(frozen=True)
class Operation:
    fields: tuple[Field, ...]
    dtypes: tuple[str, ...]  # what a problem string without a type expands to
    flops: Callable[[Params], int]

    @property
    def defaults(self) -> dict[str, Any]:
        return {field.column: field.default for field in self.fields if field.default is not None}


def _sizes(*columns: str) -> tuple[Field, ...]:
    return tuple(Field(column, column.lower()) for column in columns)


def _transposes(letters: str) -> tuple[Field, ...]:
    return tuple(Field(f"Trans{letter}", f"trans{letter}", (False, True)) for letter in letters)


_LAYOUTS = ("NHWC", "NCHW")
_CONVOLUTION = (
    Field("FilterLayout", "f", _LAYOUTS, generator_flag="fil_layout"),
    Field("InputLayout", "I", _LAYOUTS, generator_flag="in_layout"),
    Field("N", "n", generator_flag="batchsize"),
    Field("C", "c", generator_flag="in_channels"),
    Field("H", "H", generator_flag="in_h"),
    Field("W", "W", generator_flag="in_w"),
    Field("K", "k", generator_flag="out_channels"),
    Field("Y", "y", generator_flag="fil_h"),
    Field("X", "x", generator_flag="fil_w"),
    Field("DilationH", "l", generator_flag="dilation_h"),
    Field("DilationW", "j", generator_flag="dilation_w"),
    Field("StrideH", "u", generator_flag="conv_stride_h"),
    Field("StrideW", "v", generator_flag="conv_stride_w"),
    Field("PaddingH", "p", generator_flag="padding_h"),
    Field("PaddingW", "q", generator_flag="padding_w"),
    Field(GROUPS, "g", generator_flag="groupsize"),
)


def _output_pixels(params: Params) -> int:
    pixels: int = params["N"]
    for axis, kernel in ("HY", "WX"):
        reach = (params[kernel] - 1) * params[f"Dilation{axis}"] + 1
        padded = params[axis] + 2 * params[f"Padding{axis}"]
        pixels *= max((padded - reach) // params[f"Stride{axis}"] + 1, 0)
    return pixels


def _convolution_flops(params: Params) -> int:
    per_pixel: int = params["C"] // params.get(GROUPS, 1) * params["K"] * params["Y"] * params["X"]
    return 2 * per_pixel * _output_pixels(params)


def _attention_flops(params: Params) -> int:
    heads = params["G"] * max(params["NumHeadsQ"], params["NumHeadsKV"])
    depth = params["HeadDimQK"] + params["HeadDimV"]
    return int(2 * heads * params["SeqLenQ"] * params["SeqLenK"] * depth)


OPERATIONS = {
    "gemm": Operation(
        (
            Field("OutDataType", "out_datatype"),
            *_transposes("AB"),
            *_sizes("G", "M", "N", "K"),
            Field("TransO", "transO", default=False),
            Field("ScaledGemm", "scaledGemm", default=False),
            Field("ScaleADtype", "scale_a_dtype", default=""),
            Field("ScaleBDtype", "scale_b_dtype", default=""),
            Field("TransScaleA", "transScaleA", default=False),
            Field("TransScaleB", "transScaleB", default=False),
        ),
        ("f32", "f16", "bf16", "i8", "fp8"),
        lambda params: 2 * params["G"] * params["M"] * params["K"] * params["N"],
    ),
    "conv": Operation(
        (
            Field("Direction", "F", ("fwd", "bwd", "wrw")),
            Field("OutputLayout", "O", _LAYOUTS, generator_flag="out_layout"),
            *_CONVOLUTION,
        ),
        ("f32", "f16", "bf16", "i8", "fp8"),
        _convolution_flops,
    ),
    "attention": Operation(
        (
            *_transposes("QKVO"),
            Field("Causal", "causal", (False, True), default=False),
            Field("ReturnLSE", "return_lse", (False, True), default=False),
            Field("SplitKV", "split_kv", default=1),
            Field("WithAttnScale", "with-attn-scale", (False, True)),
            Field("WithAttnBias", "with-attn-bias", (False, True)),
            Field("TransBias", "transBias", default=False),
            Field("SlidingWindowLookBack", "sliding_window_look_back", default=-1),
            Field("G", "g"),
            Field("SeqLenQ", "seq_len_q"),
            Field("SeqLenK", "seq_len_k"),
            Field("NumHeadsQ", "num_heads_q", default=1),
            Field("NumHeadsKV", "num_heads_kv", default=1),
            Field("HeadDimQK", "head_dim_qk"),
            Field("HeadDimV", "head_dim_v"),
        ),
        ("f32", "f16", "bf16", "i8"),
        _attention_flops,
    ),
    "gemm_gemm": Operation(
        (*_transposes("ABCO"), *_sizes("G", "M", "K", "N"), Field("O", "gemmO")),
        ("f32", "f16", "bf16"),
        lambda params: 2 * params["G"] * params["M"] * params["N"] * (params["K"] + params["O"]),
    ),
    "conv_gemm": Operation(
        (*_transposes("CO"), *_CONVOLUTION, Field("O", "gemmO")),
        ("f32", "f16", "bf16"),
        lambda params: (
            _convolution_flops(params) + 2 * params["K"] * params["O"] * _output_pixels(params)
        ),
    ),
}


def chip(arch: str) -> str:
    """`gfx950` for `gfx950:sramecc+:xnack-`, with or without a target triple before it."""
    return next((part for part in arch.split(":") if part.startswith("gfx")), arch)


def short_dtype(dtype: str) -> str:
    """rocMLIR's spelling of a dtype of the measurements table."""
    special = {"float8": "fp8", "tfloat32": "tf32", "f4e2m1fn": "f4E2M1FN"}
    return special.get(dtype) or dtype.replace("float", "f").replace("int", "i")
