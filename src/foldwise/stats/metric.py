"""What a metric is. It scores many weightings of the same cases at once, which is what makes resampling cheap."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from foldwise.arrays import Floats
from foldwise.stats.folds import Fold, pool

Scorer = Callable[[Floats], Floats]
"""From weights (cases, replicates) to a score for each replicate: NaN where its cases cannot be scored."""


class Scale(Protocol):
    """The values that a metric can take, and how uncertainty looks on them."""

    sign: int
    """The factor that makes larger better."""
    limits: tuple[float, float]
    interval_name: str

    @property
    def perfect(self) -> float:
        """The best value."""

    def interval(self, value: float, observed: float, error: float, prior: float, z: float) -> tuple[float, float]:
        """An interval around `value`, as precise as a score of `observed` with this standard error."""

    def with_headroom(self, value: float, low: float, high: float, share: float) -> tuple[float, float]:
        """Extend the interval's better end, since the fold models had only this share of the final one's images."""


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    """Its name in a sentence."""
    scale: Scale = field(repr=False)
    scorer: Callable[[Fold], Scorer] = field(repr=False)
    judges: str = "ranking"
    """`ranking`, `probabilities` or `decisions`. Calibration must not undo it, and decisions depend on the rule."""
    pooled: bool = False
    """Whether it is so biased on a handful of cases that it is estimated on all folds together."""
    one_sided: bool = False
    """Whether it matters which of two classes is the positive one."""

    @property
    def sign(self) -> int:
        return self.scale.sign

    def __call__(self, folds: Sequence[Fold]) -> float:
        """The mean of the folds' scores. Pooling the folds would compare probabilities from different models."""
        return float(mean_of_scored(np.array([self.scorer(fold)(np.ones((len(fold.rows), 1))) for fold in folds]))[0])

    def by_number(self, folds: Sequence[Fold]) -> dict[int, float]:
        """The score of each fold number that can be scored, averaged over the repeats."""
        numbers = sorted({fold.number for fold in folds})
        scores = {number: self([fold for fold in folds if fold.number == number]) for number in numbers}
        return {number: score for number, score in scores.items() if not np.isnan(score)}

    def for_estimating(self, folds: Sequence[Fold]) -> Sequence[Fold]:
        repeats = sorted({fold.repeat for fold in folds})
        return [pool([fold for fold in folds if fold.repeat == repeat]) for repeat in repeats] if self.pooled else folds


def mean_of_scored(scores: Floats) -> Floats:
    """The mean over the first axis, leaving out NaN."""
    scored = ~np.isnan(scores)
    return ratio(np.where(scored, scores, 0).sum(axis=0), scored.sum(axis=0))


def weighted_mean(values: Floats, weights: Floats) -> Floats:
    return ratio(values @ weights, weights.sum(axis=0))


def ratio(top: Floats, bottom: Floats) -> Floats:
    return np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)
