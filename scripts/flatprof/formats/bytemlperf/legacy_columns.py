"""The columns of each legacy CSV, and which problems they can hold truthfully."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import pyarrow as pa

from flatprof.formats.bytemlperf.ops import RENAMED
from flatprof.table.columns import Ints, Mask, compacted
from flatprof.table.dtypes import canonical_dtype
from flatprof.table.frame import Frame


class Problems:
    """The params of some rows of a frame."""

    def __init__(self, frame: Frame, rows: Ints) -> None:
        self._frame, self._rows = frame, rows
        problems = frame.problem[rows]
        columns = {name: column.take(problems) for name, column in frame.params.items()}
        self.params = {name: column for name, column in columns.items() if column.codes.any()}

    def __len__(self) -> int:
        return len(self._rows)

    def size(self, name: str) -> Ints:
        """A param as a whole number, or -1 where it is absent or something else."""
        if name not in self.params:
            return np.full(len(self), -1)
        numbers = self.params[name].as_numbers()
        is_size = (numbers >= 0) & (numbers < 2**53) & (numbers == np.floor(numbers))
        return np.where(is_size, numbers, -1).astype(np.int64)

    def have_only(self, *names: str) -> Mask:
        """Whether a row's other params, if any, say nothing that the CSV would hide."""
        only = np.ones(len(self), np.bool_)
        for name, column in self.params.items():
            if name not in names:
                only &= (column.codes == 0) | self._says_nothing(name)
        return only

    def _says_nothing(self, name: str) -> Mask:
        if name in ("world_size", "sp_size"):
            return np.asarray(self.size(name) == 1)
        if name == "arg_type":
            return self.params[name].isin(['"llm"'])
        same = np.zeros(len(self), np.bool_)
        if name == "dst_dtype":
            dtypes = self._frame.text["dtype"].take(self._rows)
            for text in filter(None, self.params[name].distinct()):
                dtype = canonical_dtype(text.strip('"'))
                same |= self.params[name].isin([text]) & dtypes.isin([dtype])
        return same


# Whether each row fits, and the cells of all rows.
Cells = tuple[Mask, Sequence[Ints | pa.Array]]
Spelling = Callable[[Problems], Cells]


def _sizes(*names: str) -> Spelling:
    def cells(problems: Problems) -> Cells:
        sizes = [problems.size(name) for name in names]
        return problems.have_only(*names) & (np.min(sizes, axis=0) >= 0), sizes

    return cells


def _either(*spellings: Spelling) -> Spelling:
    def cells(problems: Problems) -> Cells:
        fits, columns = spellings[0](problems)
        for spelling in spellings[1:]:
            if fits.all():
                break
            also, others = spelling(problems)
            columns = [np.where(fits, *pair) for pair in zip(columns, others, strict=True)]
            fits = fits | also
        return fits, columns

    return cells


def _equal_batches(problems: Problems) -> Cells:
    fits, (source, target, length) = _sizes("src_batch_size", "dst_batch_size", "dim_size")(
        problems
    )
    return fits & (source == target), [target, length]


def _llm_gemm(problems: Problems) -> Cells:
    names = ("num_tokens", "new_hidden_size", "hidden_size")
    tokens, n, k = map(problems.size, names)
    parts = problems.size("sp_size")
    fits = problems.have_only(*names, "sp_size") & (np.min([tokens, n, k], axis=0) >= 0)
    return fits & (parts != 0), [tokens // np.maximum(parts, 1), n, k]


_Matrix = tuple[int, int]
_GROUPS = msgspec.json.Decoder(list[tuple[_Matrix, _Matrix]])


def _group_gemm(problems: Problems) -> Cells:
    if "shapes" not in problems.params:
        return np.zeros(len(problems), np.bool_), []
    shapes = compacted(problems.params["shapes"].to_arrow())
    found = [_group_cells(text) for text in shapes.dictionary.to_pylist()]
    columns = [
        pa.array([cells and cells[at] for cells in found], pa.string()).take(shapes.indices)
        for at in range(5)
    ]
    is_even = columns[0].is_valid().to_numpy(zero_copy_only=False)
    return problems.have_only("shapes") & is_even, columns


def _group_cells(shapes: str) -> tuple[str, ...] | None:
    """The CSV has one N and one K, and gives each M as a multiple of the first."""
    try:
        groups = _GROUPS.decode(shapes)
    except msgspec.MsgspecError:
        return None
    if not groups:
        return None
    (batch, k), (_, n) = groups[0]
    if batch <= 0 or any(
        m % batch or (inner, right) != (k, (k, n)) for (m, inner), right in groups
    ):
        return None
    multiples = "/".join([str(m // batch) for (m, _), _ in groups])
    return str(batch), str(len(groups)), multiples, str(n), str(k)


@dataclass(frozen=True)
class Columns:
    names: str  # between `dtype` and `latency`
    cells: Spelling


_ROWS = _sizes("batch_size", "dim_size")
_ELEMENTWISE = Columns("batch len", _either(_ROWS, _sizes("num_tokens", "hidden_size")))
_INDEXED = Columns("batch len", _either(_ROWS, _equal_batches))
_COLLECTIVE = Columns("tp_size batch len", _sizes("world_size", "batch_size", "dim_size"))

COLUMNS: Mapping[str, Columns] = {
    **dict.fromkeys(("sin", "cos", "exp", "exponential", "silu", "gelu", "cast"), _ELEMENTWISE),
    **dict.fromkeys(("add", "mul", "sub", "div", "layernorm", "softmax"), _ELEMENTWISE),
    **dict.fromkeys(("reduce_sum", "reduce_min", "reduce_max", "sort", "unique"), _ELEMENTWISE),
    **dict.fromkeys(("device2host", "host2device"), _ELEMENTWISE),
    **dict.fromkeys(("index_add", "gather", "scatter"), _INDEXED),
    **dict.fromkeys(("allreduce", "allgather", "alltoall", "reducescatter"), _COLLECTIVE),
    **dict.fromkeys(("broadcast", "p2p"), _COLLECTIVE),
    # `hidden_size` may be the width of its input or of its output, so it does not map to `len`.
    "swiglu": Columns("batch len", _ROWS),
    "gemm": Columns("M N K", _either(_sizes("M", "N", "K"), _llm_gemm)),
    "batch_gemm": Columns("batch M N K", _sizes("batch_size", "M", "N", "K")),
    "group_gemm": Columns("batch group M_str N K", _group_gemm),
}

_LEGACY_NAMES = {"gemv": "gemm"} | {new: old for old, new in RENAMED.items() if old in COLUMNS}


def legacy_op(op: str | None) -> str | None:
    """The op's name in the CSV files, or None if they have no such op."""
    name = _LEGACY_NAMES.get(op or "", op)
    return name if name in COLUMNS else None
