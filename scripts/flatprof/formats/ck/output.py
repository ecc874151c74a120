"""Parsing what ckProfiler prints. One text may hold several runs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

from flatprof.table.params import typed

_NUMBER = r"-?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?(?:e[-+]?[0-9]{1,3})?|inf|nan)"
_FIGURES = (
    rf"(?P<ms>{_NUMBER}) ms, +(?:(?P<tflops>{_NUMBER}) TFlops, +)?(?P<gbps>{_NUMBER}) GB/s"
    r"(?:,(?P<name>.*))?"
)
_INSTANCE = re.compile(rf"Perf: *{_FIGURES}")
_BEST = re.compile(rf"[Bb]est [Pp]erf(?::| =| for (?P<problem>.{{1,2000}}?) ?[:,]) +{_FIGURES}")
_RESULT_START = re.compile(r"Perf:|[Bb]est [Pp]erf(?::| =| for )")
_BEST_HEADER = "Best configuration parameters:"
_BEST_FIELD = re.compile(r"(name|avg_time|tflops|GB/s):(.*)")
_BEST_NUMBER = re.compile(rf"({_NUMBER})(, SplitK -?[0-9]+)?(?: \(best occupancy\))?")
_TENSOR = re.compile(
    r"(\w+): dim [0-9]+, lengths \{([0-9, ]{0,999})\}, strides \{([0-9, ]{0,999})\}"
)
_COUNT = re.compile(r"(?:ckProfiler )?found [0-9]+ instances")
_COMMAND = re.compile(r"(?:^|[ /])ckProfiler +(?!found )([a-z]\w* +[0-9].*)")
_PAIR = re.compile(r"(\w+) = +(.*?),? *(?=\b\w+ = |$)")
_SPLIT = re.compile(r", (?:SplitK|KBatch) -?[0-9]+$")
_REMARK = re.compile(r" \((?:best occupancy|instance [0-9]+)\)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_WRONG_RESULTS = ("Error: Incorrect results!", "max err:", "Fail info:")
_NO_TIME_US = 1e41  # ckProfiler starts its search from the largest float


@dataclass(frozen=True)
class Result:
    name: str
    split: str  # such as ", SplitK 4", or empty
    time_us: float
    tflops: float | None = None
    gbps: float | None = None

    @property
    def is_measured(self) -> bool:
        return 0 < self.time_us < _NO_TIME_US


@dataclass
class Run:
    command: list[str] = field(default_factory=list)  # where a log shows it, from the operation on
    tensors: dict[str, Any] = field(default_factory=dict)
    printed: dict[str, Any] = field(default_factory=dict)  # the problem, as the best line gives it
    instances: list[Result] = field(default_factory=list)
    rejected: int = 0
    best: Result | None = None
    best_lines: list[str] = field(default_factory=list)
    gave_wrong_results: bool = False
    is_unimplemented: bool = False

    @property
    def has_results(self) -> bool:
        return bool(self.instances or self.rejected or self.best_lines or self.is_unimplemented)

    @property
    def any_instance(self) -> str:
        return next((it.name for it in (self.best, *self.instances) if it and it.name), "")

    @property
    def results(self) -> list[Result]:
        """The instances, and the best result unless it repeats one of them."""
        best = self.best
        if best is None or any(_repeats(best, instance) for instance in self.instances):
            return self.instances
        return [*self.instances, best]


def _repeats(best: Result, instance: Result) -> bool:
    # Times need not agree, since gemm times its winner again.
    same_split = best.split in ("", instance.split) or best.time_us == instance.time_us
    return not best.name or (best.name == instance.name and same_split)


def is_telling(line: str) -> bool:
    """Whether only ckProfiler would print this."""
    line = line.strip()
    if _RESULT_START.match(line):
        return " ms," in line
    return (
        line == _BEST_HEADER
        or line.endswith((" does not support this problem", "layout is not implemented"))
        or bool(_TENSOR.fullmatch(line) or _COUNT.fullmatch(line))
    )


class Output:
    """The runs in a text. Lines of no known form are passed over."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.runs = [Run()]
        self.damaged_lines: list[int] = []
        self._in_best_block = False
        self._partial = Result("", "", 0)  # of the best block being read
        self._wrong_after_best = False
        for number, line in enumerate(lines, 1):
            line = _COLOUR.sub("", line) if "\x1b" in line else line
            if line.strip() and not self._take(line.strip(), line[0].isspace()):
                self.damaged_lines.append(number)
        self.runs = [run for run in self.runs if run.has_results or run.tensors or run.command]

    def _take(self, line: str, is_indented: bool) -> bool:
        """False if the line starts like a result and is none."""
        if self._in_best_block and (found := _BEST_FIELD.fullmatch(line)):
            self.runs[-1].best_lines.append(f"\t{line}" if is_indented else line)
            return self._take_best_field(found[1], found[2].strip(), is_indented)
        if _RESULT_START.match(line):
            return self._take_result(line)
        if line == _BEST_HEADER:
            self._unfinished_run().best_lines.append(line)
            self._in_best_block = True
        elif line.endswith("does not support this problem"):
            self._unfinished_run().rejected += 1
        elif line.endswith("is not implemented"):
            self._unfinished_run().is_unimplemented = True
        elif any(mark in line for mark in _WRONG_RESULTS):
            self.runs[-1].gave_wrong_results = True
            self._wrong_after_best = bool(self.runs[-1].best_lines)
        else:
            self._take_preamble(line)
        return True

    def _take_preamble(self, line: str) -> None:
        run = self.runs[-1]
        if found := _TENSOR.fullmatch(line):
            run = self._new_run() if run.has_results or found[1] in run.tensors else run
            run.tensors[found[1]] = typed(f"[{found[2]}]")
            run.tensors[f"{found[1]}_strides"] = typed(f"[{found[3]}]")
        elif found := _COMMAND.search(line):
            self._new_run().command = found[1].split()
        elif _COUNT.fullmatch(line) and run.has_results:
            self._new_run()

    def _new_run(self) -> Run:
        self.runs.append(Run())
        self._in_best_block = self._wrong_after_best = False
        return self.runs[-1]

    def _unfinished_run(self) -> Run:
        if self.runs[-1].best_lines or self.runs[-1].is_unimplemented:
            # With no heading between two runs, a failed verification may belong to either.
            is_suspect = self._wrong_after_best
            self._new_run().gave_wrong_results = is_suspect
        return self.runs[-1]

    def _take_result(self, line: str) -> bool:
        found = _INSTANCE.fullmatch(line) or _BEST.fullmatch(line)
        if not found:
            return False
        run, variant = self._unfinished_run(), _REMARK.sub("", found["name"] or "").rstrip()
        split = _SPLIT.search(variant)
        result = Result(
            variant[: split.start() if split else None].strip(),
            split[0] if split else "",
            _microseconds(found["ms"]),
            float(found["tflops"]) if found["tflops"] else None,
            float(found["gbps"]),
        )
        if found.re is _INSTANCE:
            run.instances.append(result)
            return True
        run.printed = {name: typed(text) for name, text in _PAIR.findall(found["problem"] or "")}
        if "KBatch" in run.printed:
            result = replace(result, split=f", KBatch {run.printed['KBatch']}")
        run.best, run.best_lines = result, [line]
        return True

    def _take_best_field(self, label: str, text: str, is_indented: bool) -> bool:
        run = self.runs[-1]
        if label == "name":
            self._partial = Result(_REMARK.sub("", f" {text}").strip(), "", 0)
            return True
        found = _BEST_NUMBER.fullmatch(text)
        if not found or not run.best_lines[1].lstrip().startswith("name:"):
            return False
        best = replace(self._partial, split=found[2] or self._partial.split)
        if label == "avg_time":
            best = replace(best, time_us=_microseconds(found[1]))
        elif label == "tflops":
            best = replace(best, tflops=float(found[1]))
        else:
            best = replace(best, gbps=float(found[1]))
        self._partial = best
        # The tile operations indent the block, and end it with the time.
        if label == "GB/s" or is_indented:
            run.best = best
        return True


def _microseconds(milliseconds: str) -> float:
    """Moving the point keeps the digits, which multiplying a float would not."""
    return float(Decimal(milliseconds).scaleb(3))
