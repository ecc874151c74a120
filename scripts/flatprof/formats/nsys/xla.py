"""The NVTX labels that XLA writes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from flatprof.table.columns import Mask, as_mask

_IS_XLA = r"^(?:[^:#]*:)?(?:Thunk|Xla[A-Za-z]+):#|^XLA:[\w.-]+$"
_TITLE = re.compile(r"(?:[^:#]*:)?(\w+):#(.*)", re.DOTALL)
_COMPILING = ("XlaAutotuner", "XlaCompile", "XlaPass")
_COLLECTIVE_OP = re.compile(
    r"(?:ragged[-_])?(?:all[-_](?:reduce|gather|to[-_]all)|reduce[-_]scatter"
    r"|collective[-_](?:permute|broadcast)|send|recv)(?:[-_](?:start|done))?(?:\.|$)"
)
COLLECTIVE_KERNEL = "^(?:void )?nccl"

SKIPPED_TRIALS = "thunk executions of autotuner trials"
SKIPPED_ENCLOSING = "executions of thunks that enclose others, such as loops"


@dataclass(frozen=True)
class Label:
    role: Literal["thunk", "module", "trial"]
    op: str | None = None
    module: str | None = None
    program_id: int | None = None


def is_xla(labels: pa.Array) -> Mask:
    return as_mask(pc.match_substring_regex(labels, _IS_XLA))


def parse_labels(texts: Iterable[str]) -> list[Label | None]:
    """What each of a capture's XLA labels stands for, if anything."""
    labels = [_parse(text) for text in texts]
    modules = [label for label in labels if label and label.role == "module"]
    if all(label.program_id is None for label in modules):
        return labels
    # Where XLA numbers its programs, a module without a number is one that the autotuner made.
    trials = {label for label in modules if label.program_id is None}
    return [Label("trial") if label in trials else label for label in labels]


def _parse(text: str) -> Label | None:
    if not (match := _TITLE.match(text)):
        return Label("thunk", text.removeprefix("XLA:"))
    title, fields = match.groups()
    if title.startswith(_COMPILING):
        return Label("trial")
    op, module = _field(fields, "hlo_op"), _field(fields, "hlo_module")
    number = _field(fields, "program_id") or ""
    program_id = int(number) if number.isdecimal() and len(number) < 19 else None
    if title == "Thunk" and op:
        return Label("thunk", op, module, program_id)
    return Label("module", None, module, program_id) if title == "XlaModule" and module else None


def _field(fields: str, name: str) -> str | None:
    """The last one, since the free text of `name=` and `prefix=` comes first."""
    found = re.findall(f"(?:^|,){name}=([^,#]+)(?=[,#])", fields)
    return found[-1] if found else None


def program_numbers(programs: Iterable[tuple[str | None, int | None]]) -> dict[object, int]:
    """Count from 1 the programs of one process that share a module's name.

    XLA's own ids shift whenever the code changes, so they would make poor keys.
    """
    ids: dict[str | None, set[int]] = {}
    for module, program_id in programs:
        if program_id is not None:
            ids.setdefault(module, set()).add(program_id)
    return {
        (module, program_id): number
        for module, found in ids.items()
        if len(found) > 1
        for number, program_id in enumerate(sorted(found), 1)
    }


def is_collective(op: str) -> bool:
    return bool(_COLLECTIVE_OP.match(op))


def command_buffer_notes(ops: pa.Array, total_ns: pa.Array) -> list[str]:
    """A warning, if some of these instructions are command buffers."""
    hidden = pc.sum(total_ns.filter(pc.starts_with(ops, "command_buffer"))).as_py()
    if not hidden:
        return []
    return [
        f"XLA command buffers hide the instructions of {hidden / pc.sum(total_ns).as_py():.1%} of"
        " XLA's GPU time. Capture with XLA_FLAGS=--xla_gpu_enable_command_buffer= to see them."
    ]
