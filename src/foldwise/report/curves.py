"""The numbers behind the figures. Curves are taken on fixed grids, so that folds and classes can be averaged."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from foldwise.arrays import Bools, Floats, Ints
from foldwise.stats.bootstrap import Estimate, proportion
from foldwise.stats.folds import Fold

GRID = np.linspace(0, 1, 501)
THRESHOLDS = np.linspace(0.01, 0.95, 95)
_SHUFFLES = 4000

Curve = Callable[[Floats, Bools], Floats]
"""From the probabilities of one class, and which cases belong to it, to a value at each point of a grid."""


def roc(risks: Floats, truth: Bools) -> Floats:
    """Sensitivity at each false positive rate of GRID. Its area is the AUROC."""
    hits, alarms = _called(risks, truth)
    return np.interp(GRID, np.append(0, alarms / alarms[-1]), np.append(0, hits / hits[-1]))


def precision(risks: Floats, truth: Bools) -> Floats:
    """Precision at each recall of GRID. Its area is the average precision."""
    hits, alarms = _called(risks, truth)
    return (hits / (hits + alarms))[np.searchsorted(hits, np.maximum(GRID * hits[-1], 1))]


def net_benefit(risks: Floats, truth: Bools) -> Floats:
    """For each of THRESHOLDS, true positives per case, less false positives weighed by the threshold's odds."""
    acted = risks >= THRESHOLDS[:, None]
    return (acted & truth).mean(axis=1) - (acted & ~truth).mean(axis=1) * THRESHOLDS / (1 - THRESHOLDS)


def benefit_of_all(truth: Bools) -> Floats:
    return net_benefit(np.ones(len(truth)), truth)


def added_benefit(risks: Floats, truth: Bools) -> Floats:
    """Net benefit beyond the better of acting on all cases and on none, per case of the class."""
    return (net_benefit(risks, truth) - np.maximum(benefit_of_all(truth), 0)) / truth.mean()


def averaged(curve: Curve, folds: Sequence[Fold], label: int) -> Floats:
    """One class against the rest, or one label, as the mean of the curves of the folds that have both sides.

    Its area is the mean of the folds' scores. That of the pooled predictions, which come from several models, is not.
    """
    pairs = (fold.against_rest(label) for fold in folds)
    return np.mean(
        [curve(two.probabilities[:, 1], two.labels == 1) for two in pairs if len(set(two.labels)) == 2], axis=0
    )


def reliability(risks: Floats, hits: Bools, groups: Ints, seed: int) -> list[tuple[float, Estimate]]:
    """The mean probability and the observed share in each bin. Bins hold equal numbers, as far as ties allow."""
    count = int(np.clip(len(np.unique(groups)) // 30, 3, 10))
    bins = np.searchsorted(np.quantile(risks, np.linspace(0, 1, count + 1)[1:-1]), risks)
    members = (bins == number for number in range(count))
    return [
        (float(risks[inside].mean()), share)
        for inside in members
        if (share := proportion(hits[inside], groups[inside], seed))
    ]


def confusion(fold: Fold) -> Ints:
    """Counts by true class (rows) and predicted class."""
    n_classes = fold.probabilities.shape[1]
    return np.bincount(fold.labels * n_classes + fold.predicted, minlength=n_classes**2).reshape(n_classes, -1)


def influence(values: pd.Series, merits: pd.Series, risk: float) -> tuple[float, float]:
    """The share of the variance in trials' ranks that one setting explains, and what chance exceeds with this risk.

    Numbers are cut into thirds, so that a best value in the middle of the range shows too. Trials without a merit
    have diverged, and rank last.
    """
    if pd.api.types.is_numeric_dtype(values) and values.nunique() > 3:
        values = pd.qcut(values, 3, labels=False, duplicates="drop")
    members = pd.get_dummies(values).to_numpy(dtype=float)
    ranks = merits.rank(na_option="top").to_numpy() - (len(merits) + 1) / 2
    shuffled = np.random.default_rng(0).permuted(np.tile(ranks, (_SHUFFLES, 1)), axis=1)
    between = ((np.vstack([ranks, shuffled]) @ members) ** 2 / members.sum(axis=0)).sum(axis=1)
    shares = between / max(ranks @ ranks, 1e-12)
    return float(shares[0]), float(np.quantile(shares[1:], 1 - risk))


def _called(risks: Floats, truth: Bools) -> tuple[Floats, Floats]:
    """The true and the false positives at each distinct threshold, from the highest down."""
    level = np.unique(-risks, return_inverse=True)[1]
    return np.bincount(level, truth).cumsum(), np.bincount(level, ~truth).cumsum()
