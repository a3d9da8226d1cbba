"""Resampling of groups, never of images, and the intervals that follow from it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from foldwise.arrays import Bools, Floats, Ints
from foldwise.stats.folds import Fold, pool
from foldwise.stats.metric import Metric, Scorer, mean_of_scored, weighted_mean
from foldwise.stats.scales import SHARE

REPLICATES = 1000
_CELLS = 2**18  # weights are scored in slices of this many numbers, which fit a processor's cache


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval."""

    value: float
    low: float
    high: float
    method: str

    def __str__(self) -> str:
        digits = self.digits
        return f"{self.value:.{digits}f} (95% interval {self.low:.{digits}f} to {self.high:.{digits}f})"

    @property
    def digits(self) -> int:
        return digits_for(abs(self.value) if self.low > 0 else max(1, -self.low, self.high))


def digits_for(size: float) -> int:
    """Three decimals for a share or a loss. A measurement's units may call for fewer or more."""
    return 3 if not size or 0.01 <= size < 3 else max(0, 2 - math.floor(math.log10(size)))


@dataclass(frozen=True)
class Draws:
    """How often each group is drawn in each replicate."""

    groups: Ints
    counts: Ints
    """(groups, replicates)"""

    @classmethod
    def of(cls, groups: Iterable[Ints], seed: int, replicates: int = REPLICATES) -> "Draws":
        unique = np.unique(np.concatenate(list(groups)))
        rng, n = np.random.default_rng(seed), len(unique)
        counts = [np.bincount(rng.integers(n, size=n), minlength=n).astype(np.uint8) for _ in range(replicates)]
        return cls(unique, np.stack(counts, axis=1))

    def left_out(self, replicates: Bools) -> "Draws":
        """The groups that these replicates did not draw, once each."""
        return Draws(self.groups, self.counts[:, replicates] == 0)

    def apply(self, scoring: Scorer, groups: Ints, factors: Callable[[slice], Floats] | None = None) -> Floats:
        """`factors` give a weight to each case in some replicates."""
        counts = self.counts[np.searchsorted(self.groups, groups)]
        step = max(16, _CELLS // len(groups))
        slices = (slice(at, at + step) for at in range(0, counts.shape[1], step))
        return np.concatenate([scoring(counts[:, some] * (factors(some) if factors else 1.0)) for some in slices])

    def scores(self, metric: Metric, folds: Sequence[Fold], same_mix: bool = False) -> Floats:
        """Each replicate's mean over the folds that it can score. `same_mix` weights it back to their class shares."""
        by_class = self._rebalancing(folds) if same_mix else None

        def scored(fold: Fold) -> Floats:
            factors = None if by_class is None else lambda some: by_class[fold.labels, some]
            return self.apply(metric.scorer(fold), fold.groups, factors)

        return mean_of_scored(np.array(list(map(scored, folds))))

    def _rebalancing(self, folds: Sequence[Fold]) -> Floats | None:
        """(classes, replicates). None where a case has no one class."""
        from scipy.sparse import csr_array  # slow to import, and prediction does not need it

        labels, groups = (np.concatenate([getattr(fold, name) for fold in folds]) for name in ("labels", "groups"))
        if labels.ndim > 1 or labels.dtype.kind == "f":
            return None
        cells = np.ones(len(labels), np.int32), (labels, np.searchsorted(self.groups, groups))
        drawn = csr_array(cells, shape=(labels.max() + 1, len(self.groups))) @ self.counts
        return np.bincount(labels)[:, None] / np.maximum(drawn, 1)


def spread(replicates: Floats) -> float:
    """The standard deviation of the replicates that could be scored."""
    scored = replicates[~np.isnan(replicates)]
    return float(scored.std()) if len(scored) else 0.0


def quantile(units: int) -> float:
    """Student's 97.5% point for so many independent units."""
    from scipy.special import stdtrit  # slow to import, and prediction does not need it

    return float(stdtrit(max(units - 1, 1), 0.975))


def worth(folds: Sequence[Fold]) -> float:
    """The number of independent cases that these folds are worth when every class weighs the same."""
    if (whole := pool(folds)).labels.ndim == 2:
        return float(np.mean([worth([whole.against_rest(output)]) for output in whole.judged] or 1))
    pairs = np.unique(np.stack([whole.labels, whole.groups]), axis=1)
    groups_by_class = np.unique(pairs[0], return_counts=True)[1]
    return len(groups_by_class) ** 2 / float(np.sum(1 / groups_by_class))


def measure(metric: Metric, folds: Sequence[Fold], draws: Draws) -> Estimate | None:
    """The score of predictions that no choice depended on. None if the cases cannot be scored."""
    value = metric(folds)
    if np.isnan(value):
        return None
    error, z = spread(draws.scores(metric, folds)), quantile(len(draws.groups))
    return Estimate(value, *metric.scale.interval(value, value, error, worth(folds), z), "group bootstrap")


def proportion(hits: Bools, groups: Ints, seed: int) -> Estimate | None:
    """The share of hits, such as a sensitivity. None without cases."""
    if not len(hits):
        return None
    draws, value = Draws.of([groups], seed), float(hits.mean())
    error = spread(draws.apply(partial(weighted_mean, hits.astype(np.float64)), groups))
    count = len(draws.groups)
    return Estimate(value, *SHARE.interval(value, value, error, count, quantile(count)), "group bootstrap")


def difference(metric: Metric, first: Sequence[Fold], second: Sequence[Fold], draws: Draws) -> Estimate:
    """The first score minus the second, on the same cases."""
    value = metric(first) - metric(second)
    half = quantile(len(draws.groups)) * spread(draws.scores(metric, first) - draws.scores(metric, second))
    return Estimate(value, value - half, value + half, "paired group bootstrap")
