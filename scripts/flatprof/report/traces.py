"""Where a trace's time went."""

from dataclasses import dataclass

import numpy as np

from flatprof.report.wording import name
from flatprof.table.columns import Ints, first_rows, group_ids, split
from flatprof.table.frame import Frame
from flatprof.table.schema import KINDS

MOST_NAMES = 15
MOST_RANKINGS = 24
_TITLES = {
    "kernel": "Kernels",
    "copy": "Copies",
    "graph": "Graphs",
    "range": "Ranges",
    "hlo": "HLO ops",
}


@dataclass(frozen=True)
class Entry:
    name: str
    total_us: float
    launches: int
    longest_us: float  # NaN if unknown


@dataclass(frozen=True)
class Ranking:
    title: str
    about: list[str]
    entries: list[Entry]
    names: int
    rows: int
    total_us: float | None  # None where the times overlap, or the counts are unknown
    is_counted: bool


@dataclass(frozen=True)
class Rankings:
    shown: list[Ranking]
    left_out: int


def find_rankings(frame: Frame) -> Rankings:
    """Times are added only within one kind, source, device and method."""
    is_timed = frame.ok & np.isfinite(frame.numbers["time_us"]) & (frame.numbers["time_us"] >= 0)
    rows = np.flatnonzero(is_timed & frame.text["kind"].isin(list(_TITLES)))
    kinds = frame.text["kind"]
    rank = np.array([KINDS.index(k) if k in KINDS else 0 for k in kinds.values.to_pylist()])
    apart = [frame.text[column].codes[rows] for column in ("source", "device", "method")]
    groups = group_ids([rank[kinds.codes[rows]], *apart], len(rows))
    count = int(groups.max(initial=-1)) + 1
    shown = split(groups, rows, np.arange(min(count, MOST_RANKINGS)))
    return Rankings([_ranking(frame, group) for group in shown], max(count - MOST_RANKINGS, 0))


def _ranking(frame: Frame, rows: Ints) -> Ranking:
    counts, means, times, maxima = (
        frame.numbers[column][rows] for column in ("count", "mean_us", "time_us", "max_us")
    )
    means = np.where(np.isnan(means) & (counts == 1), times, means)
    names = group_ids([frame.text["op"].codes[rows]], len(rows))
    first = rows[first_rows(names)]
    longest = np.zeros(len(first))
    with np.errstate(invalid="ignore"):
        # A median times a count is not a total, so without means names go by one execution.
        is_counted = bool(np.isfinite(counts * means).all())
        np.maximum.at(longest, names, maxima if is_counted else times)
    totals = np.bincount(names, counts * means) if is_counted else longest
    launches = np.bincount(names, np.nan_to_num(counts))
    kind = frame.text["kind"][rows[0]]
    labels = (frame.text[column][rows[0]] for column in ("source", "device"))
    return Ranking(
        title=_TITLES[str(kind)],
        about=[name(label, 60) for label in labels if label],
        entries=[
            Entry(
                name(frame.text["op"][first[top]] or "unnamed"),
                float(totals[top]),
                int(launches[top]),
                float(longest[top]),
            )
            for top in np.argsort(-totals, kind="stable")[:MOST_NAMES]
        ],
        names=len(first),
        rows=len(rows),
        total_us=float(totals.sum()) if is_counted and kind != "range" else None,
        is_counted=is_counted,
    )
