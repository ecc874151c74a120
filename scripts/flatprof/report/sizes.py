"""Finding an op's size among its params, with no knowledge of the format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from flatprof.report.fields import Field, combinations
from flatprof.table.columns import Floats, Ints

MOST_SIZES = 3
TIMES = " \N{MULTIPLICATION SIGN} "
_SAMPLE_ROWS = 5000
_MOST_FACTORS = 4
_WORTHWHILE_GAIN = 0.03
_FEW_VALUES = 6


@dataclass(frozen=True)
class Size:
    """A numeric param, or the product of a few."""

    factors: list[Field]

    @property
    def name(self) -> str:
        return TIMES.join(factor.name for factor in self.factors)

    def values(self) -> Floats:
        """NaN in rows that lack the param."""
        return np.asarray(np.prod([factor.numbers for factor in self.factors], axis=0))


def find_sizes(fields: Sequence[Field], figures: Floats) -> list[Size]:
    """The sizes that `figures` rise with, the closest first."""
    sample = np.random.default_rng(0).permutation(len(figures))[:_SAMPLE_ROWS]
    families = combinations((f for f in fields if f.is_family), len(figures))[sample]
    target = _centred(np.log(figures[sample]), families)
    logs = {
        field: _centred(np.log(np.maximum(field.numbers[sample], 0.5)), families)
        for field in fields
        if _could_be_size(field)
    }

    def fit(factors: Sequence[Field]) -> float:
        """The correlation of the logarithms, within families."""
        size = np.sum([logs[factor] for factor in factors], axis=0)
        spread = np.sqrt((size @ size) * (target @ target))
        return float(size @ target / spread) if spread > 1e-9 else 0.0

    # A param with few values is more often a setting, such as a number of GPUs, than a size.
    ranked = sorted(logs, key=lambda f: -fit([f]) - min(f.distinct, _FEW_VALUES) / 3)
    choices = [[field] for field in ranked]
    product = _best_product([field for field in ranked if field.numbers.min() > 0], fit)
    if len(product) > 1 and fit(product) > fit(ranked[:1]):
        # Beside one swept param, factors with few values read better as lines of their own.
        has_lines = sum(field.distinct > _FEW_VALUES for field in product) == 1
        choices.insert(int(has_lines), sorted(product, key=lambda field: field.name))
    return [Size(factors) for factors in choices[:MOST_SIZES]]


def _best_product(ranked: list[Field], fit: Callable[[Sequence[Field]], float]) -> list[Field]:
    product = ranked[:1]
    while len(product) < min(_MOST_FACTORS, len(ranked)):
        best = max(([*product, field] for field in ranked if field not in product), key=fit)
        if fit(best) < fit(product) + _WORTHWHILE_GAIN:
            break
        product = best
    return product


def _could_be_size(field: Field) -> bool:
    if not field.is_param or field.distinct < 2:
        return False
    known = field.numbers[~np.isnan(field.numbers)]
    return len(known) >= len(field.numbers) / 2 and 0 <= known.min() < known.max() < 1e30


def _centred(values: Floats, families: Ints) -> Floats:
    """Less each family's mean, since families may differ by a factor. NaN becomes 0."""
    counts = np.bincount(families, ~np.isnan(values))
    means = np.bincount(families, np.nan_to_num(values)) / np.maximum(counts, 1)
    return np.asarray(np.nan_to_num(values - means[families]))
