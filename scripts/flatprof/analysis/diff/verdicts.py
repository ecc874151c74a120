"""Deciding which keys changed. docs/diff.md gives the method in words."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from flatprof.analysis.costs import METRICS, log_cost
from flatprof.analysis.diff.pairing import Pair
from flatprof.analysis.diff.pooling import Estimates, pool
from flatprof.analysis.diff.result import VERDICTS
from flatprof.table.columns import Floats, Ints, Mask

FALSE_DISCOVERY_RATE = 0.01
SLOWER, FASTER, UNDECIDED, SAME = map(VERDICTS.index, ("slower", "faster", "undecided", "same"))


@dataclass(frozen=True)
class Judged:
    """One entry per shared key."""

    metric: NDArray[np.uint8]  # indexes METRICS
    log_a: Floats
    log_b: Floats
    is_tested: Mask
    verdict: NDArray[np.uint8]  # indexes VERDICTS

    @property
    def change(self) -> Floats:
        """The logarithm of B over A, or NaN."""
        return self.log_b - self.log_a


def judge(pair: Pair, shared: Mask, threshold_percent: float) -> Judged:
    """`shared` marks the keys that both sides have measured."""
    size = int(shared.sum())
    # Each row's place among the shared keys, or -1.
    places = np.where(shared, np.cumsum(shared, dtype=np.int32) - 1, -1)[pair.keys]
    places[~pair.frame.ok] = -1
    metric = _common_metrics(pair, places, size)
    logs = np.full(len(places), np.nan)
    for index in np.flatnonzero(np.bincount(metric)):
        np.copyto(logs, log_cost(pair.frame, METRICS[index]), where=metric[places] == index)
    a, b = (_estimates(pair, side, places, size, logs) for side in (pair.a, pair.b))

    change = b.log - a.log
    margin = np.log1p(threshold_percent / 100) + 1e-12
    is_tested = ~(np.isnan(a.spread) & np.isnan(b.spread)) & ~np.isnan(change)
    is_changed = np.abs(change) > margin
    is_changed &= ~is_tested | _significant(a, b, is_changed & is_tested, int(is_tested.sum()))

    verdict = np.full(size, UNDECIDED, np.uint8)
    verdict[
        (np.abs(change) <= margin) | (np.isnan(a.log) & np.isnan(b.log) & _zero(pair, places, size))
    ] = SAME
    # Repeated rows that overlap the other side's show that a rerun can make up the difference.
    verdict[is_changed & (b.lowest > a.highest)] = SLOWER
    verdict[is_changed & (b.highest < a.lowest)] = FASTER
    return Judged(metric, a.log, b.log, is_tested, verdict)


def _on_both_sides(pair: Pair, places: Ints, size: int, rows: Mask) -> Mask:
    rows = rows & (places >= 0)
    a, b = (np.bincount(places[side][rows[side]], minlength=size) for side in (pair.a, pair.b))
    return (a > 0) & (b > 0)


def _zero(pair: Pair, places: Ints, size: int) -> Mask:
    return _on_both_sides(pair, places, size, pair.frame.numbers["time_us"] == 0)


def _common_metrics(pair: Pair, places: Ints, size: int) -> NDArray[np.uint8]:
    metric = np.zeros(size, np.uint8)
    for index, name in reversed(list(enumerate(METRICS))):
        metric[_on_both_sides(pair, places, size, ~np.isnan(pair.frame.numbers[name]))] = index
    return metric


def _estimates(pair: Pair, side: slice, places: Ints, size: int, logs: Floats) -> Estimates:
    rows = (places[side] >= 0) & ~np.isnan(logs[side])
    times, counts, deviations = (
        pair.frame.numbers[name][side][rows] for name in ("time_us", "count", "std_us")
    )
    with np.errstate(all="ignore"):
        return pool(places[side][rows], size, logs[side][rows], counts, deviations / times)


def _significant(a: Estimates, b: Estimates, candidates: Mask, tests: int) -> Mask:
    """Welch's t-test, with the Benjamini-Hochberg procedure over all `tests`.

    Keys within the threshold count as p = 1, which is cheaper and errs towards "undecided".
    """
    found = np.zeros(len(candidates), np.bool_)
    if not candidates.any():
        return found
    p_values = _p_values(a, b, candidates)
    ordered = np.sort(p_values)
    passing = ordered[ordered <= FALSE_DISCOVERY_RATE * np.arange(1, len(ordered) + 1) / tests]
    found[candidates] = p_values <= passing.max(initial=-1)
    return found


def _p_values(a: Estimates, b: Estimates, keys: Mask) -> Floats:
    from scipy.special import stdtr

    variance, uncertainty = np.zeros((2, int(keys.sum())))
    for own, other in ((a, b), (b, a)):
        # A side without a spread is taken as one execution with the other side's.
        borrows = np.isnan(own.spread[keys])
        part = np.where(borrows, other.spread[keys], own.variance[keys])
        count = np.where(borrows, other.count[keys], own.count[keys])
        variance += part
        uncertainty += np.nan_to_num(np.square(part) / (count - 1))
    with np.errstate(divide="ignore", invalid="ignore"):
        freedom = np.where(uncertainty > 0, np.square(variance) / uncertainty, np.inf)
        t = np.abs(b.log[keys] - a.log[keys]) / np.sqrt(variance)
    return np.asarray(2 * stdtr(freedom, -t))
