"""`flatprof quicktune`: judge existing lists, in place of rocMLIR's quickTunerStat.py."""

import argparse
import math
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    lists = parser.add_mutually_exclusive_group(required=True)
    lists.add_argument("--input-dir", type=Path, metavar="DIR", help="lists named METHOD.DTYPE.qt")
    lists.add_argument("--qt-file", type=Path, nargs="+", metavar="FILE", help="one list or more")
    add = parser.add_argument
    add(
        "--data",
        nargs="+",
        required=True,
        metavar="PATH",
        help="exhaustive data: .debug files, folders or globs of them, or one published profile",
    )
    add("--gemm-configs", type=Path, metavar="FILE", help="problems of any op (default: all data)")
    add("--rank", action="store_true", help="rank the methods, and write quick_tuning_DTYPE[_cpp]")
    add(
        "--method",
        choices=["data", "tuner"],
        default="data",
        help="look the configs up in the data (the default), or time them on this machine",
    )
    add("--threshold", type=float, default=0.9, help="what a score must pass (default: 0.9)")
    add("--arch", help="the only device to judge on, such as gfx942")
    add("--output-dir", type=Path, default=Path(), metavar="DIR", help="(default: this folder)")
    add("--json", action="store_true", help="print JSON, with the score of every problem")

    add = parser.add_argument_group("with --method tuner").add_argument
    add("--num-cu", type=int, metavar="N", help="the GPU's compute units")
    add("--num-chiplets", type=int, metavar="N", help="the GPU's chiplets")
    add("--rocmlir-gen", metavar="PATH", help="(default: found on PATH)")
    add("--tuning-driver", metavar="PATH", help="(default: found on PATH)")
    add("--timeout", type=float, default=600, metavar="SECONDS", help="for each config")
    add("--revision", help="any text; change it to measure again, as after rebuilding rocMLIR")
    add("--retry-failed", action="store_true", help="measure the failed configs again")


def run(arguments: argparse.Namespace) -> int:
    if not 0 < arguments.threshold <= 1:
        arguments.usage_error("--threshold must be above 0 and at most 1")
    for name in ("num_cu", "num_chiplets", "timeout"):
        if (value := getattr(arguments, name)) is not None and not 0 < value < math.inf:
            arguments.usage_error(f"--{name.replace('_', '-')} must be a number above 0")
    if arguments.method == "tuner" and not arguments.gemm_configs:
        arguments.usage_error("--method tuner needs --gemm-configs, the problems to time")
    from flatprof.cli.quicktune_judging import judge_lists

    return judge_lists(arguments)
