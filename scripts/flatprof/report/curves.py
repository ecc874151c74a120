"""Time against size: a chart per op, within a budget of points for the whole page."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from flatprof.report.fields import Field, combinations, fields_of
from flatprof.report.sizes import MOST_SIZES, find_sizes
from flatprof.report.views import MOST_LINES, view_along
from flatprof.report.wording import UNITS, name
from flatprof.table.columns import Floats, Ints, first_rows, group_ids, split
from flatprof.table.frame import Coded, Frame

MOST_CHARTS = 120
_PAGE_POINTS = 60_000
_VIEW_POINTS = 3000
_MOST_FAMILIES = 24


@dataclass(frozen=True)
class Curves:
    charts: list[dict[str, Any]]  # as page.js reads them
    ops_left_out: int
    ops_without_size: int

    def halved(self) -> "Curves":
        kept = self.charts[: len(self.charts) // 2]
        return Curves(kept, self.ops_left_out + len(self.charts) - len(kept), self.ops_without_size)


def find_curves(frame: Frame) -> Curves:
    rows = np.flatnonzero(frame.ok)
    ops = group_ids([frame.text[column].codes[rows] for column in ("kind", "op")], len(rows))
    numeric = [param for param, column in frame.params.items() if _has_numbers(column)]
    problems = group_ids([ops, frame.group([], numeric)[rows]], len(rows))
    is_swept = np.bincount(ops[first_rows(problems)]) > 1
    is_traced = ~frame.text["kind"].isin(["op"])[rows[first_rows(ops)]]
    times = np.bincount(ops, np.nan_to_num(frame.numbers["time_us"][rows], posinf=0, neginf=0))
    # Benchmarked ops by name, then a trace's names, the longest first.
    order = np.lexsort((-times * is_traced, is_traced))
    shown = order[is_swept[order]][:MOST_CHARTS]
    points = _points_per_view(np.bincount(ops)[shown])
    charts = [_chart(frame, group, points) for group in split(ops, rows, shown)]
    return Curves(
        charts=[chart for chart in charts if chart],
        ops_left_out=int(is_swept.sum()) - len(shown),
        ops_without_size=charts.count(None) + int((~is_swept & ~is_traced).sum()),
    )


def _has_numbers(column: Coded) -> bool:
    return bool(np.isfinite(column.numbers_by_code()).any())


def _points_per_view(rows_per_op: Ints) -> int:
    """Small ops leave their share of the page to large ones."""
    points = _VIEW_POINTS
    while np.minimum(rows_per_op, points).sum() * MOST_SIZES > _PAGE_POINTS:
        points = points * 9 // 10
    return points


def _chart(frame: Frame, measured: Ints, points: int) -> dict[str, Any] | None:
    usable = {metric: _positive(frame.numbers[metric], measured) for metric in UNITS}
    metric = max(usable, key=lambda metric: len(usable[metric]))
    rows, notes = usable[metric], []
    if not len(rows):
        return None
    if unusable := len(measured) - len(rows):
        notes.append(f"Leaves out {unusable:,} of {len(measured):,} rows without a value above 0.")
    figures, fields = frame.numbers[metric][rows], fields_of(frame, rows)
    figures, fields = _largest_families(figures, fields, notes)
    figures, fields = _fastest_variants(figures, fields, notes, is_time=metric == "time_us")
    sizes = find_sizes(fields, figures)
    if not sizes:
        return None
    labels = [frame.text["kind"][rows[0]]]
    labels += [field.text(0) for field in fields if field.is_family and field.distinct == 1]
    return {
        "op": name(frame.text["op"][rows[0]] or "unnamed"),
        "about": [label for label in labels if label not in ("op", "unknown", "none")],
        "figure": UNITS[metric],
        "views": [view_along(size, fields, figures, points, notes) for size in sizes],
    }


def _positive(figures: Floats, rows: Ints) -> Ints:
    return rows[(figures[rows] > 0) & np.isfinite(figures[rows])]


def _largest_families(
    figures: Floats, fields: list[Field], notes: list[str]
) -> tuple[Floats, list[Field]]:
    families = combinations((field for field in fields if field.is_family), len(figures))
    counts = np.bincount(families)
    if len(counts) <= _MOST_FAMILIES:
        return figures, fields
    notes.append(
        f"Shows the {_MOST_FAMILIES} largest of {len(counts):,} sets of device, dtype and method."
    )
    kept = np.isin(families, np.argsort(-counts, kind="stable")[:_MOST_FAMILIES])
    return figures[kept], [field.take(kept) for field in fields]


def _fastest_variants(
    figures: Floats, fields: list[Field], notes: list[str], *, is_time: bool
) -> tuple[Floats, list[Field]]:
    """Of a tuning run, each problem's winner: the median over its variants would mean little."""
    variants = max((field.distinct for field in fields if field.is_variant), default=0)
    if variants <= MOST_LINES:
        return figures, fields
    others = [field for field in fields if not field.is_variant]
    problems = combinations(others, len(figures))
    costs = figures if is_time else -figures
    best = np.full(int(problems.max()) + 1, np.inf)
    np.minimum.at(best, problems, costs)
    winners = np.flatnonzero(costs == best[problems])
    kept = winners[first_rows(problems[winners])]
    if len(kept) < len(figures):
        notes.append(f"Shows each problem's fastest row, of {variants:,} variants in all.")
    return figures[kept], [field.take(kept) for field in others]
