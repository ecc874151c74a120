"""What a profile covers: each op's rows, failures and the values that its fields take."""

from dataclasses import dataclass

import numpy as np

from flatprof.errors import listing
from flatprof.report.fields import Field, fields_of
from flatprof.report.wording import name
from flatprof.table.columns import Ints, first_rows, group_ids, split
from flatprof.table.frame import Frame

MOST_OPS = 200
_MOST_FIELDS = 30
_MOST_VALUES = 6


@dataclass(frozen=True)
class Covered:
    name: str
    rows: int
    measured: int
    failures: str
    varied: list[tuple[str, str]]
    fixed: list[tuple[str, str]]
    fields_left_out: int


@dataclass(frozen=True)
class Coverage:
    ops: list[Covered]
    ops_left_out: int

    def halved(self) -> "Coverage":
        kept = self.ops[: len(self.ops) // 2]
        return Coverage(kept, self.ops_left_out + len(self.ops) - len(kept))


def find_coverage(frame: Frame) -> Coverage:
    """A trace has thousands of names, so each of its kinds takes one line."""
    is_op = frame.text["kind"].isin(["op"])
    codes = [is_op.astype(np.int8), frame.text["kind"].codes, frame.text["op"].codes * is_op]
    groups = group_ids(codes, len(frame))
    count = int(groups.max(initial=-1)) + 1
    shown = split(groups, np.arange(len(frame)), np.arange(min(count, MOST_OPS)))
    ok = frame.ok
    ops = [_covered(frame, rows, rows[ok[rows]], rows[~ok[rows]]) for rows in shown]
    return Coverage(ops, count - len(ops))


def _covered(frame: Frame, rows: Ints, measured: Ints, failed: Ints) -> Covered:
    kind, title = frame.text["kind"][rows[0]], frame.text["op"][rows[0]] or "unnamed"
    if kind != "op":
        title = f"{kind} ({len(np.unique(frame.text['op'].codes[rows])):,} distinct)"
    statuses = frame.text["status"]
    counts = np.bincount(statuses.codes[failed])
    failures = (
        f"{counts[code]:,} {name(statuses.values[code].as_py(), 30)}"
        for code in np.flatnonzero(counts)
    )
    fields = fields_of(frame, measured)
    shown = sorted(fields, key=lambda field: -field.distinct)[:_MOST_FIELDS]
    return Covered(
        name=name(title, 200),
        rows=len(rows),
        measured=len(measured),
        failures=listing(failures, 4),
        varied=[(name(field.name, 40), _values(field)) for field in shown if field.distinct > 1],
        fixed=[(name(field.name, 40), field.text(0)) for field in shown if field.distinct == 1],
        fields_left_out=len(fields) - len(shown),
    )


def _values(field: Field) -> str:
    first = first_rows(field.column.codes)
    numbers = field.numbers[first]
    ordered = first[np.argsort(numbers, kind="stable")]
    if len(ordered) <= _MOST_VALUES:
        return name(", ".join(field.text(row, 28) for row in ordered), 120)
    has_none = field.column.values.null_count
    if np.isnan(numbers).sum() > has_none:
        return f"{len(ordered) - has_none:,} values"
    span = f"{field.text(ordered[0])} to {field.text(ordered[-1 - has_none])}"
    return f"{span} ({len(ordered) - has_none:,} values)"
