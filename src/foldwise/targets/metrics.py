"""The metrics. With more than two classes, those of ranking are macro averages of one class against the rest."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from foldwise.arrays import Floats
from foldwise.stats.folds import UNKNOWN, Fold
from foldwise.stats.metric import Metric, Scorer, mean_of_scored, ratio, weighted_mean
from foldwise.stats.ranking import Ranking
from foldwise.stats.scales import AGREEMENT, EXPLAINED, LOSS, SHARE


def _auroc(fold: Fold) -> Scorer:
    return Ranking(fold, fold.judged, tie=0.5).auroc


def _average_precision(fold: Fold) -> Scorer:
    return Ranking(fold, fold.judged, tie=1.0).average_precision


def _accuracy(fold: Fold) -> Scorer:
    return partial(weighted_mean, fold.predicted == fold.labels)


def _balanced_accuracy(fold: Fold) -> Scorer:
    from scipy.sparse import csr_array  # slow to import, and prediction does not need it

    members = csr_array((np.ones(len(fold.rows)), (fold.labels, np.arange(len(fold.rows)))))
    right = (fold.predicted == fold.labels)[:, None]
    return lambda weights: mean_of_scored(ratio(members @ (weights * right), members @ weights))


def _log_loss(fold: Fold) -> Scorer:
    return partial(weighted_mean, -np.log(np.maximum(_own(fold), 1e-15)))


def _brier(fold: Fold) -> Scorer:
    """Halved for two classes, where it is the usual squared error of the positive probability."""
    squares = np.square(fold.probabilities, dtype=np.float64).sum(axis=1) - 2 * _own(fold) + 1
    return partial(weighted_mean, squares / (2 if fold.probabilities.shape[1] == 2 else 1))


def _own(fold: Fold) -> Floats:
    return fold.probabilities[np.arange(len(fold.rows)), fold.labels].astype(np.float64)


def expected_grades(probabilities: Floats) -> Floats:
    return probabilities @ np.arange(probabilities.shape[1])


def grade_cuts(expected: Floats, fold: Fold) -> Floats:
    """The expected grades from which on each grade but the first is as frequent as among the fold's labels."""
    counts = np.bincount(fold.labels, minlength=fold.probabilities.shape[1])
    return np.quantile(expected, np.cumsum(counts)[:-1] / len(expected))


def _kappa(fold: Fold) -> Scorer:
    """With quadratic weights. Until a rule has decided, the fold gets cuts of its own, so that only ranking counts.

    Chance disagreement exceeds the observed by twice the covariance of grade and prediction. In a pool that is taken
    within the folds: one that holds the higher grades has a model that saw the lower ones, which is no disagreement.
    """
    expected = expected_grades(fold.probabilities)
    called = (
        np.searchsorted(grade_cuts(expected, fold), expected, "right") if fold.decisions is None else fold.decisions
    )
    origins = np.zeros(len(called), np.int64) if fold.origins is None else fold.origins
    terms = [np.ones(len(called)), called, fold.labels, called * fold.labels, (called - fold.labels) ** 2]
    by_fold = np.array(terms)[:, None] * (origins == np.unique(origins)[:, None])

    def score(weights: Floats) -> Floats:
        sizes, first, second, products, errors = by_fold @ weights
        within = np.nansum(products - ratio(first * second, sizes), axis=0)
        size, folds, observed = sizes.sum(axis=0), (sizes > 0).sum(axis=0), errors.sum(axis=0)
        # Each fold's mean uses up one case. With a handful left, allowing for that could pass a kappa of -1.
        excess = np.maximum(2 * within * ratio(size - 1, size - folds), -observed / 2)
        return ratio(excess, (observed + excess).round(9))

    return score


def _mae(fold: Fold) -> Scorer:
    return partial(weighted_mean, np.abs(fold.probabilities[:, 0] - fold.labels))


def _rmse(fold: Fold) -> Scorer:
    squares = np.square(fold.probabilities[:, 0] - fold.labels)
    return lambda weights: np.sqrt(weighted_mean(squares, weights))


def _r2(fold: Fold) -> Scorer:
    rmse, scale = _rmse(fold), fold.labels.std() or 1.0
    labels = (fold.labels - fold.labels.mean()) / scale

    def score(weights: Floats) -> Floats:
        variance = weighted_mean(labels**2, weights) - weighted_mean(labels, weights) ** 2
        return 1 - ratio((rmse(weights) / scale) ** 2, variance.round(12))

    return score


def averaged(metric: Metric, outputs: Sequence[int]) -> Metric:
    """A metric of two classes, as its mean over these of several labels."""
    return replace(metric, scorer=partial(_over_labels, metric.scorer, outputs), one_sided=False)


def _over_labels(scorer: Callable[[Fold], Scorer], outputs: Sequence[int], fold: Fold) -> Scorer:
    known = [(at, which) for at in outputs if (which := fold.labels[:, at] != UNKNOWN).any()]
    each = [(scorer(fold.against_rest(at)), which) for at, which in known]
    return lambda weights: mean_of_scored(
        np.array([score(weights[which]) for score, which in each]).reshape(-1, weights.shape[1])
    )


OF_CLASSES = {
    metric.name: metric
    for metric in (
        Metric("auroc", "AUROC", SHARE, _auroc),
        Metric("average_precision", "average precision", SHARE, _average_precision, pooled=True, one_sided=True),
        Metric("accuracy", "accuracy", SHARE, _accuracy, "decisions"),
        Metric("balanced_accuracy", "balanced accuracy", SHARE, _balanced_accuracy, "decisions"),
        Metric("log_loss", "log loss", LOSS, _log_loss, "probabilities"),
        Metric("brier", "Brier score", LOSS, _brier, "probabilities"),
    )
}
KAPPA = Metric("kappa", "quadratic weighted kappa", AGREEMENT, _kappa, "decisions", pooled=True)
OF_MEASUREMENTS = {
    metric.name: metric
    for metric in (
        Metric("mae", "mean absolute error", LOSS, _mae, "decisions"),
        Metric("rmse", "root mean squared error", LOSS, _rmse, "decisions", pooled=True),
        Metric("r2", "R\N{SUPERSCRIPT TWO}", EXPLAINED, _r2, "decisions", pooled=True),
    )
}
METRICS = {**OF_CLASSES, KAPPA.name: KAPPA, **OF_MEASUREMENTS}
