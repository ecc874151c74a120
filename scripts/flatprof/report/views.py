"""One view of an op: its rows as lines of points along one size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flatprof.errors import listing
from flatprof.report.fields import Field, combinations
from flatprof.report.sizes import TIMES, Size
from flatprof.report.wording import name
from flatprof.table.columns import Floats, Ints, first_rows, group_ids, split

MOST_LINES = 10
# A field gets lines of its own if that leaves less than this share of the points' scatter,
# unless the scatter is too slight to see.
_SCATTER_LEFT = 0.8
_SLIGHT_SCATTER = 0.03**2


def view_along(
    size: Size, fields: Sequence[Field], figures: Floats, most_points: int, notes: Sequence[str]
) -> dict[str, Any]:
    sizes, notes = size.values(), list(notes)
    others = [field for field in fields if field not in size.factors]
    if lacking := int(np.isnan(sizes).sum()):
        notes.append(f"Leaves out {lacking:,} of {len(sizes):,} rows without this size.")
        kept = ~np.isnan(sizes)
        sizes, figures, others = sizes[kept], figures[kept], [f.take(kept) for f in others]
    others = [field for field in others if field.distinct > 1]
    places = np.unique(sizes, return_inverse=True)[1]
    is_cloud = len(size.factors) > 1
    legend = _legend(others, figures, places)
    lines = combinations(legend, len(sizes))

    points: dict[str, Any]
    if is_cloud and len(sizes) <= most_points:
        labels = [TIMES.join(f.text(row, 10) for f in size.factors) for row in range(len(sizes))]
        points = {"x": _rounded(sizes, 12), "y": _rounded(figures, 4), "labels": labels}
        line_of_point = lines
    else:
        cells = _cells(sizes, places, lines, most_points)
        points, line_of_point = _medians(sizes, figures, cells), lines[first_rows(cells)]
        if len(line_of_point) < len(sizes):
            notes.append(_aggregation(cells, others, size, sizes))

    first = first_rows(lines)
    members = list(split(line_of_point, np.arange(len(line_of_point))))
    return {
        "size": name(size.name, 80),
        "legend": name(", ".join(field.name for field in legend), 100),
        "joined": not is_cloud,
        "notes": notes,
        "lines": [
            {"name": name(", ".join(field.text(first[line], 28) for field in legend), 70)}
            | {key: [values[at] for at in members[line]] for key, values in points.items()}
            for line in _in_natural_order(legend, first)
        ],
    }


def _legend(others: Sequence[Field], figures: Floats, places: Ints) -> list[Field]:
    """The fields that get lines of their own: the family, then those that matter most and fit."""
    legend = [field for field in others if field.is_family]
    waiting = [field for field in others if not field.is_family and field.distinct <= MOST_LINES]
    logs = np.log(figures)

    def scatter(lines: Ints) -> float:
        """The variance within points, which more lines do not lower by chance alone."""
        cells = group_ids([lines, places], len(logs))
        means = np.bincount(cells, logs) / np.bincount(cells)
        return float(np.square(logs - means[cells]).sum()) / max(len(logs) - len(means), 1)

    lines = combinations(legend, len(logs))
    if waiting and combinations(others, len(logs)).max() < MOST_LINES:
        return _without_redundant(legend, waiting, len(logs))
    while waiting and (before := scatter(lines)) > _SLIGHT_SCATTER:
        splits = [(field, group_ids([lines, field.column.codes], len(logs))) for field in waiting]
        splits = [(f, finer) for f, finer in splits if lines.max() < finer.max() < MOST_LINES]
        scatters = [scatter(finer) for _, finer in splits]
        if not splits or min(scatters) >= _SCATTER_LEFT * before:
            break
        chosen, lines = splits[int(np.argmin(scatters))]
        legend.append(chosen)
        waiting = [field for field, _ in splits if field is not chosen]
    return legend


def _without_redundant(legend: list[Field], extra: Sequence[Field], length: int) -> list[Field]:
    for field in extra:
        if combinations([*legend, field], length).max() > combinations(legend, length).max():
            legend = [*legend, field]
    return legend


def _in_natural_order(legend: Sequence[Field], first: Ints) -> Ints:
    keys = [key[first] for field in legend for key in (field.numbers, field.column.codes)]
    return np.lexsort([first, *keys[::-1]])


def _cells(sizes: Floats, places: Ints, lines: Ints, most_points: int) -> Ints:
    """Each row's point. If there would be too many, neighbouring sizes share one."""
    cells = group_ids([lines, places], len(sizes))
    if cells.max() < most_points:
        return cells
    per_line = max(most_points // (int(lines.max()) + 1), 2)
    edges = np.geomspace(sizes[sizes > 0].min(), sizes.max(), per_line)[:-1]
    return group_ids([lines, np.searchsorted(edges, sizes, side="right")], len(sizes))


def _medians(sizes: Floats, figures: Floats, cells: Ints) -> dict[str, list[float]]:
    low, median, high = _spread(figures, cells)
    points = {"x": _rounded(_spread(sizes, cells)[1], 12), "y": _rounded(median, 4)}
    if len(median) < len(figures):
        rows = np.bincount(cells).tolist()
        points |= {"low": _rounded(low, 4), "high": _rounded(high, 4), "rows": rows}
    return points


def _aggregation(cells: Ints, others: Sequence[Field], size: Size, sizes: Floats) -> str:
    first = first_rows(cells)
    leader = first[cells]
    pooled = [f.name for f in others if (f.column.codes != f.column.codes[leader]).any()]
    if (sizes != sizes[leader]).any():
        pooled.insert(0, "nearby sizes")
    elif len(size.factors) > 1:
        pooled.insert(0, "equal products")
    over = listing((name(label, 40) for label in pooled), 3) or "repeated keys"
    return f"Aggregated: {len(cells):,} rows in {len(first):,} points, over {over}."


def _spread(values: Floats, cells: Ints) -> tuple[Floats, Floats, Floats]:
    """Each cell's lowest, median and highest value."""
    order = np.argsort(values)
    # There are few cells, and NumPy sorts 16-bit keys in linear time.
    ordered = values[order[np.argsort(cells[order].astype(np.uint16), kind="stable")]]
    counts = np.bincount(cells)
    starts = np.cumsum(counts) - counts
    medians = ordered[starts + (counts - 1) // 2] / 2 + ordered[starts + counts // 2] / 2
    return ordered[starts], medians, ordered[starts + counts - 1]


def _rounded(values: Floats, digits: int) -> list[float]:
    rounded = (float(f"{value:.{digits}g}") for value in values.tolist())
    return [int(value) if value.is_integer() and value < 1e12 else value for value in rounded]
