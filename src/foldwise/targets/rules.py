"""From a model's raw predictions to calibrated ones and decisions, learned from validation predictions alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from foldwise.arrays import Floats, Labels, Tensors
from foldwise.stats.calibration import Calibration
from foldwise.stats.folds import Fold, pool
from foldwise.stats.metric import Metric

_PARTS = 5


@dataclass(frozen=True)
class Goal:
    """What a rule is learned for."""

    metric: Metric
    sensitivity: float | None = None
    specificity: float | None = None
    uncalibrated: frozenset[int] = frozenset()
    """Where calibration does harm: the indices of such labels among several, or 0 for any other target."""


@dataclass(frozen=True)
class Rule:
    calibration: Calibration = field(default_factory=Calibration)
    threshold: float | None = None

    def __call__(self, fold: Fold) -> Fold:
        return self.decided(replace(fold, probabilities=self.calibrated(fold.probabilities)))

    def calibrated(self, predictions: Tensors) -> Tensors:
        return self.calibration(predictions)

    def decided(self, fold: Fold) -> Fold:
        """A fold that is calibrated already, with its decisions."""
        return replace(fold, decisions=self.decide(fold.probabilities))

    def decide(self, probabilities: Floats) -> Labels:
        """The likeliest class or, with a threshold, the positive class from that probability on."""
        if self.threshold is None:
            return probabilities.argmax(axis=1)
        return (probabilities[:, 1] >= self.threshold).astype(np.int64)


def cross_fit(folds: Sequence[Fold], learn: Callable[[Sequence[Fold]], Rule]) -> list[Fold]:
    """Each fold under a rule that was learned without any of its groups. A lone holdout is cut up for this.

    From no folds, `learn` gives the rule that changes nothing.
    """

    def apply(part: Fold) -> Fold:
        return learn([fold[~np.isin(fold.groups, part.groups)] for fold in folds if fold.repeat == part.repeat])(part)

    def piecewise(fold: Fold) -> Fold:
        piece = np.unique(fold.groups, return_inverse=True)[1] % _PARTS
        if not piece.any():  # One group has no other to learn from, and stays as it is.
            return learn([])(fold)
        done = pool([apply(fold[piece == number]) for number in np.unique(piece)])
        return replace(done, repeat=fold.repeat, number=fold.number)[np.argsort(piece, kind="stable").argsort()]

    lone = len({fold.repeat for fold in folds}) == len(folds)
    return [piecewise(fold) if lone else apply(fold) for fold in folds]
