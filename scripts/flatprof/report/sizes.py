"""Finding an op's size among its params, with no knowledge of the format."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from flatprof.report.fields import Field
from flatprof.table.columns import Floats, Ints

MOST_AXES = 3
_SAMPLE_ROWS = 5000
_MOST_FACTORS = 4
_WORTHWHILE_GAIN = 0.03


@dataclass(frozen=True)
class Size:
    """A numeric param, or the product of a few."""

    factors: list[Field]

    @property
    def name(self) -> str:
        return " \N{MULTIPLICATION SIGN} ".join(factor.name for factor in self.factors)

    def values(self) -> Floats:
        return np.asarray(np.prod([factor.numbers for factor in self.factors], axis=0))


def find_sizes(fields: Sequence[Field], figures: Floats, families: Ints) -> list[Size]:
    """The sizes that `figures` rise with, the closest first. Families may differ by a factor."""
    sample = np.random.default_rng(0).permutation(len(figures))[:_SAMPLE_ROWS]
    families = families[sample]
    target = _centred(np.log(figures[sample]), families)
    candidates = {field.name: field for field in fields if _could_be_size(field)}
    logs = {
        label: _centred(np.log(np.maximum(field.numbers[sample], 0.5)), families)
        for label, field in candidates.items()
    }

    def fit(labels: Sequence[str]) -> float:
        size = np.sum([logs[label] for label in labels], axis=0)
        spread = np.sqrt((size @ size) * (target @ target))
        return float(size @ target / spread) if spread > 1e-9 else 0.0

    # A param with two values is more often a setting than a size.
    ranked = sorted(logs, key=lambda label: (candidates[label].distinct < 3, -fit([label])))
    choices = [[label] for label in ranked]
    positive = [label for label in ranked if candidates[label].numbers.min() > 0]
    product = positive[:1]
    while len(product) < min(_MOST_FACTORS, len(positive)):
        best = max(([*product, label] for label in positive if label not in product), key=fit)
        if fit(best) < fit(product) + _WORTHWHILE_GAIN:
            break
        product = best
    is_sweep = len(product) > 1 and not _is_swept_alone(candidates, ranked[0])
    if is_sweep and fit(product) > fit(ranked[:1]):
        choices.insert(0, sorted(product))
    return [Size([candidates[label] for label in labels]) for labels in choices[:MOST_AXES]]


def _is_swept_alone(candidates: dict[str, Field], label: str) -> bool:
    """Whether the other params have so few values that they read better as separate lines."""
    others = [field.distinct for other, field in candidates.items() if other != label]
    return max(others) <= 6 and candidates[label].distinct > max(others)


def _could_be_size(field: Field) -> bool:
    if not field.is_param or field.distinct < 2:
        return False
    return bool(((field.numbers >= 0) & (field.numbers < 1e30)).all())


def _centred(values: Floats, families: Ints) -> Floats:
    means = np.bincount(families, values) / np.maximum(np.bincount(families), 1)
    return np.asarray(values - means[families])
