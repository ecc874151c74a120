"""Time against size: a chart per op, within a budget of points for the whole page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from flatprof.errors import listing
from flatprof.report.fields import Field, fields_of, split
from flatprof.report.sizes import MOST_AXES, Size, find_sizes
from flatprof.report.wording import name
from flatprof.table.columns import Floats, Ints, first_rows, group_ids
from flatprof.table.frame import Frame

MOST_CHARTS = 120
_PAGE_POINTS = 60_000
_CHART_POINTS = 1500
_MOST_LINES = 10
_MOST_FAMILIES = 24
_FIGURES = {"time_us": "time (µs)", "tflops": "TFLOP/s", "gbps": "GB/s"}
# Rows that differ in these are never pooled into one point.
_FAMILY_COLUMNS = ("device", "dtype", "method")


@dataclass(frozen=True)
class Curves:
    charts: list[dict[str, Any]]
    ops_left_out: int


def find_curves(frame: Frame) -> Curves:
    rows = np.flatnonzero(frame.ok)
    ops = group_ids([frame.text[column].codes[rows] for column in ("kind", "op")], len(rows))
    problems = frame.group(["params"])[rows]
    sizes_per_op = np.bincount(ops[first_rows(group_ids([ops, problems], len(rows)))])
    is_traced = ~frame.text["kind"].isin(["op"])[rows[first_rows(ops)]]
    busiest = np.bincount(ops, np.nan_to_num(frame.numbers["time_us"][rows], posinf=0, neginf=0))
    # Benchmarked ops by name, then whatever a trace spent longest in.
    order = np.lexsort((-busiest * is_traced, is_traced))
    swept = order[sizes_per_op[order] > 1]
    shown = swept[:MOST_CHARTS]
    points = min(_CHART_POINTS, _PAGE_POINTS // max(1, len(shown) * MOST_AXES))
    charts = (_chart(frame, group, points) for group in split(ops, rows, shown))
    return Curves([chart for chart in charts if chart], len(swept) - len(shown))


def _chart(frame: Frame, measured: Ints, points: int) -> dict[str, Any] | None:
    usable = {figure: _positive(frame.numbers[figure], measured) for figure in _FIGURES}
    figure = max(usable, key=lambda figure: len(usable[figure]))
    rows, notes = usable[figure], []
    if not len(rows):
        return None
    if unusable := len(measured) - len(rows):
        notes.append(f"Leaves out {unusable:,} of {len(measured):,} rows: no positive value.")
    rows, fields = _narrowed(frame, rows, figure, notes)
    figures = frame.numbers[figure][rows]
    families = [field for field in fields if _is_family(field)]
    sizes = find_sizes(fields, figures, _combinations(families, len(rows)))
    if not sizes:
        return None
    kind = frame.text["kind"][rows[0]]
    return {
        "op": name(frame.text["op"][rows[0]] or "unnamed"),
        "about": [kind] * (kind != "op") + [f.text(0) for f in families if f.distinct == 1],
        "figure": _FIGURES[figure],
        "views": [_view(size, fields, figures, points, notes) for size in sizes],
    }


def _positive(figures: Floats, rows: Ints) -> Ints:
    return rows[(figures[rows] > 0) & np.isfinite(figures[rows])]


def _is_family(field: Field) -> bool:
    return not field.is_param and field.name in _FAMILY_COLUMNS


def _combinations(fields: Sequence[Field], length: int) -> Ints:
    return group_ids([field.column.codes for field in fields], length)


def _narrowed(frame: Frame, rows: Ints, figure: str, notes: list[str]) -> tuple[Ints, list[Field]]:
    """Keep the largest families, and of a tuning run each problem's fastest variant."""
    fields = fields_of(frame, rows)
    families = _combinations([field for field in fields if _is_family(field)], len(rows))
    if (count := int(families.max()) + 1) > _MOST_FAMILIES:
        largest = np.argsort(-np.bincount(families), kind="stable")[:_MOST_FAMILIES]
        rows = rows[np.isin(families, largest)]
        fields = fields_of(frame, rows)
        notes.append(
            f"Shows the {_MOST_FAMILIES} largest of {count:,} sets of device, dtype and method."
        )
    variant = next((f for f in fields if f.name == "variant" and not f.is_param), None)
    if variant is None or variant.distinct <= _MOST_LINES:
        return rows, fields
    problems = _combinations([field for field in fields if field is not variant], len(rows))
    figures = frame.numbers[figure][rows] * (1 if figure == "time_us" else -1)
    best = np.full(int(problems.max()) + 1, np.inf)
    np.minimum.at(best, problems, figures)
    winners = np.flatnonzero(figures == best[problems])
    if len(best) < len(rows):
        notes.append(f"Shows each problem's fastest of {variant.distinct:,} variants.")
    rows = rows[winners[first_rows(problems[winners])]]
    return rows, [field for field in fields_of(frame, rows) if field.name != "variant"]


def _view(
    size: Size, fields: Sequence[Field], figures: Floats, points: int, notes: Sequence[str]
) -> dict[str, Any]:
    sizes = size.values()
    others = [f for f in fields if f.distinct > 1 and all(f is not used for used in size.factors)]
    legend = _legend(others, figures, sizes)
    lines = _combinations(legend, len(sizes))
    places, is_binned = _places(sizes, lines, points)
    cells = group_ids([lines, places], len(sizes))
    counts = np.bincount(cells)
    low, median, high = _spread(figures, cells)
    at = _spread(sizes, cells)[1] if is_binned else sizes[first_rows(cells)]

    notes = list(notes)
    if counts.max() > 1:
        leader = first_rows(cells)[cells]
        pooled = [f for f in others if (f.column.codes != f.column.codes[leader]).any()]
        if is_binned or len(size.factors) > 1:
            pooled = [*size.factors, *pooled]
        differences = listing((name(field.name, 40) for field in pooled), 4)
        notes.append(
            f"Aggregated: {len(sizes):,} rows in {len(counts):,} points. A point is the median of "
            + (f"rows that differ in {differences}" if pooled else "repeated rows")
            + "; its bar spans the lowest to the highest."
        )
    columns = {"y": median, "low": low, "high": high} if counts.max() > 1 else {"y": median}
    first = first_rows(lines)
    in_line = list(split(lines[first_rows(cells)], np.arange(len(counts))))
    return {
        "size": name(size.name, 80),
        "legend": name(", ".join(field.name for field in legend), 200),
        "joined": len(size.factors) == 1,
        "notes": notes,
        "lines": [
            {
                "name": ", ".join(field.text(first[line], 28) for field in legend),
                "x": _rounded(at[in_line[line]], 12),
                "rows": counts[in_line[line]].tolist(),
                **{key: _rounded(values[in_line[line]], 4) for key, values in columns.items()},
            }
            for line in _in_natural_order(legend, first)
        ],
    }


def _legend(others: Sequence[Field], figures: Floats, sizes: Floats) -> list[Field]:
    """The fields that get lines of their own: the family, then those that matter most and fit."""
    legend = [field for field in others if _is_family(field)]
    waiting = [f for f in others if not _is_family(f) and f.distinct <= _MOST_LINES]
    logs, places = np.log(figures), np.unique(sizes, return_inverse=True)[1]

    def scatter(lines: Ints) -> float:
        cells = group_ids([lines, places], len(sizes))
        means = np.bincount(cells, logs) / np.bincount(cells)
        return float(np.square(logs - means[cells]).sum())

    lines = _combinations(legend, len(sizes))
    while waiting:
        splits = [(f, group_ids([lines, f.column.codes], len(sizes))) for f in waiting]
        splits = [(f, finer) for f, finer in splits if lines.max() < finer.max() < _MOST_LINES]
        scatters = [scatter(finer) for _, finer in splits]
        if not splits or min(scatters) >= 0.98 * scatter(lines):
            break
        chosen, lines = splits[int(np.argmin(scatters))]
        legend.append(chosen)
        waiting = [field for field, _ in splits if field is not chosen]
    return legend


def _in_natural_order(legend: Sequence[Field], first: Ints) -> Ints:
    keys = [key[first] for field in legend for key in (field.numbers, field.column.codes)]
    return np.lexsort([first, *keys[::-1]])


def _places(sizes: Floats, lines: Ints, points: int) -> tuple[Ints, bool]:
    """Each row's place along the size axis, and whether neighbouring sizes had to share one."""
    distinct, places = np.unique(sizes, return_inverse=True)
    if group_ids([lines, places], len(sizes)).max() < points:
        return places, False
    bins = max(points // (int(lines.max()) + 1), 2)
    edges = np.geomspace(distinct[distinct > 0][0], distinct[-1], bins)[:-1]
    return np.searchsorted(edges, distinct, side="right")[places], True


def _spread(values: Floats, cells: Ints) -> tuple[Floats, Floats, Floats]:
    """Each cell's lowest, median and highest value."""
    ordered = values[np.lexsort((values, cells))]
    counts = np.bincount(cells)
    starts = np.cumsum(counts) - counts
    medians = (ordered[starts + (counts - 1) // 2] + ordered[starts + counts // 2]) / 2
    return ordered[starts], medians, ordered[starts + counts - 1]


def _rounded(values: Floats, digits: int) -> list[float]:
    rounded = (float(f"{value:.{digits}g}") for value in values.tolist())
    return [int(value) if value.is_integer() and value < 1e15 else value for value in rounded]
