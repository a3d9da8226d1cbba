"""Calibration of probabilities."""

from dataclasses import dataclass

import numpy as np

from foldwise.arrays import Floats, Ints, Tensors, library, like

FLOOR = 1e-30
"""Probabilities are raised to this before their logarithm is taken."""


@dataclass(frozen=True)
class Calibration:
    """softmax(slope * log p + intercepts). With two classes this is Platt scaling. The defaults change nothing."""

    slope: float = 1.0
    intercepts: tuple[float, ...] = ()
    """One for each class, or none."""

    def __call__(self, probabilities: Tensors) -> Tensors:
        logs = _log(probabilities)
        return softmax(self.slope * logs + like(self.intercepts or 0.0, logs))

    @classmethod
    def fit(
        cls, probabilities: Floats, labels: Ints, intercepts: bool, fold_indices: Ints | None = None
    ) -> "Calibration":
        """Minimise the log loss. The slope stays positive, and without intercepts the likeliest class stays so.

        Each fold's model has an offset of its own. So the slope is fitted within the folds that `fold_indices` name,
        and the intercepts then on all cases.
        """
        logs = _log(probabilities)
        logs -= logs.mean(axis=1, keepdims=True)
        if not intercepts:
            return cls(_fit_slope(logs, [], labels, with_intercepts=False))
        fold_indices = np.zeros(len(labels), np.int64) if fold_indices is None else fold_indices
        log_class_shares = np.empty_like(logs)
        for is_in_fold in (fold_indices == index for index in np.unique(fold_indices)):
            logs[is_in_fold] -= logs[is_in_fold].mean(axis=0)
            log_counts = np.log(np.bincount(labels[is_in_fold], minlength=logs.shape[1]) + 0.5)
            log_class_shares[is_in_fold] = log_counts - log_counts.mean()
        # One coefficient on each fold's class mix stands for its intercepts, which would overfit with many classes.
        slope = _fit_slope(logs, [log_class_shares - log_class_shares.mean(axis=0)], labels, with_intercepts=True)
        return cls.fit_intercepts(probabilities, labels, slope)

    @classmethod
    def fit_intercepts(cls, probabilities: Floats, labels: Ints, slope: float) -> "Calibration":
        """Minimise the log loss with the slope held fixed."""
        logits = slope * _log(probabilities)
        centre = logits.mean(axis=0)
        intercepts = _fit_softmax([], logits - centre, labels, with_intercepts=True)[1] - centre
        return cls(slope, tuple((intercepts - intercepts.mean()).tolist()))


def _fit_slope(logs: Floats, other_terms: list[Floats], labels: Ints, with_intercepts: bool) -> float:
    scale = max(float(logs.std()), 1e-3)
    coefficients, _ = _fit_softmax([logs / scale, *other_terms], np.zeros_like(logs), labels, with_intercepts)
    return float(coefficients[0] / scale)


def _fit_softmax(terms: list[Floats], offsets: Floats, labels: Ints, with_intercepts: bool) -> tuple[Floats, Floats]:
    """Fit softmax(offsets + coefficients @ terms + intercepts). `offsets` and each term are (n_cases, n_classes).

    Returns the coefficients, which are positive, and the intercepts.
    """
    from scipy.optimize import minimize  # slow to import, and prediction does not need it

    case_count, class_count = offsets.shape
    stacked_terms = np.array(terms, np.float32).reshape(len(terms), case_count * class_count)
    offsets = offsets.astype(np.float32)
    # Platt's softened targets keep the slope finite when the classes are perfectly separated.
    counts = np.bincount(labels, minlength=class_count)
    smoothing = 1 / (counts[labels] * (class_count - 1) + 2)
    targets = np.repeat(smoothing[:, None] / (class_count - 1), class_count, axis=1).astype(np.float32)
    targets[np.arange(case_count), labels] = 1 - smoothing

    def compute_loss(parameters: Floats) -> tuple[float, Floats]:
        coefficients, intercepts = np.split(parameters.astype(np.float32), [len(terms)])
        fitted = log_softmax(offsets + (coefficients @ stacked_terms).reshape(offsets.shape) + intercepts, axis=1)
        errors = (np.exp(fitted) - targets) / case_count
        gradient = np.append(stacked_terms @ errors.ravel(), errors.sum(axis=0) * with_intercepts)
        return -float((targets * fitted).sum(dtype=np.float64)) / case_count, gradient.astype(np.float64)

    start = np.append(np.ones(len(terms)), np.log(counts + 0.5) * with_intercepts)
    bounds = [(0.01, None)] * len(terms) + [(None, None)] * class_count
    best = minimize(compute_loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-6}).x
    return best[: len(terms)], best[len(terms) :]


def softmax(logits: Tensors) -> Tensors:
    """Of each row."""
    return np.exp(log_softmax(logits, axis=1)) if isinstance(logits, np.ndarray) else logits.softmax(dim=1)


def log_softmax(logits: Floats, axis: int) -> Floats:
    """SciPy's would take a third of the time that `predict` needs for one image, only to be imported."""
    shifted = logits - logits.max(axis=axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))


def _log(probabilities: Tensors) -> Tensors:
    both = library(probabilities)
    return both.log(both.clip(probabilities.astype(np.float64) if both is np else probabilities, FLOOR, None))
