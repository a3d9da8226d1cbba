"""A learning curve: how scores change with the training cases, and how much they owe to which cases those were."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldwise.arrays import Floats
from foldwise.stats.folds import Fold

FLATTENING, FLATTENING_ERROR = 0.85, 0.25
"""Curves flatten. Beyond the data the exponent is this share of the measured one, with this standard error."""
WIDENING = 1.25
"""Assumed where no learning curve has measured the `widening`. It is typical of a hundred cases."""
UNSTABLE = math.sqrt(2)
"""The widening for a model that has learned only noise, and for the difference between two models."""
_STEEPEST = 2.0
"""A doubling is taken to change the error by this factor at most. Near a perfect score the ratio is mostly noise."""

Predictions = Sequence[Fold]


@dataclass(frozen=True)
class Curve:
    """One recipe's predictions for the same folds, when trained on all of each training set and on parts of it."""

    stages: Sequence[Sequence[Predictions]]
    """From the whole, from each of its halves, and perhaps from a half of each of those."""
    share: float
    """Of the final model's cases, that a fold's model has."""
    widening: float = WIDENING
    """The factor that a bootstrap's standard error lacks."""

    def viewed(self, view: Callable[[Predictions], Predictions]) -> "Curve":
        return replace(self, stages=[list(map(view, stage)) for stage in self.stages])

    def scores(self, score: Callable[[Predictions], Floats]) -> Floats:
        """(stages, replicates)"""
        return np.array([np.mean(list(map(score, stage)), axis=0) for stage in self.stages])


def remaining(stages: Floats, perfect: float) -> Floats:
    """The share of a score's distance from perfect that a doubling of the cases leaves, along a power law."""
    whole, least = np.abs(perfect - stages[[0, -1]])
    ratio = np.divide(whole, least, out=np.ones(np.shape(least)), where=least > 0) ** (1 / (len(stages) - 1))
    return np.nan_to_num(ratio, nan=1).clip(1 / _STEEPEST, _STEEPEST)


def widening(first: Floats, second: Floats) -> float:
    """From the same replicates' scores for models that were trained on two disjoint halves.

    Resampling predictions holds the models fixed. The part of its variance that comes from the pairing of a validation
    case with a training case counts twice in a cross-validation, where the two also change places. The halves'
    correlation is the share of the rest, which Spearman and Brown's formula takes to the whole training set.
    """
    first, second = (own[~np.isnan(first + second)] for own in (first, second))
    varies = len(first) > 1 and min(np.ptp(first), np.ptp(second)) > 1e-12
    agreement = max(0.0, float(np.corrcoef(first, second)[0, 1])) if varies else 0.0
    return math.sqrt(2 - 2 * agreement / (1 + agreement))
