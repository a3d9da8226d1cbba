"""Fitting a penalised linear head, for any target. Needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foldwise.arrays import Floats, Ints
from foldwise.targets.target import Objective
from foldwise.targets.variables import CURVATURE, Encoding, Variables

_EXACT, _RANK = 2048, 1024
"""Past the first number of both cases and features, only the second number of principal axes is found."""


@dataclass(frozen=True)
class Axes:
    """The principal axes of some training cases. On them a head's curvature is nearly diagonal, and fits share them."""

    mean: Floats
    directions: Floats
    """(features, axes): from centred features to coordinates."""
    variances: Floats
    coordinates: Floats

    @classmethod
    def of(cls, features: Floats, factors: Floats) -> "Axes":
        """Each feature is centred, and multiplied by its factor."""
        mean = features.mean(axis=0, dtype=np.float64)
        x = ((features - mean.astype(features.dtype)) * factors.astype(features.dtype)).astype(np.float32, copy=False)
        if min(x.shape) > _EXACT:
            from sklearn.utils.extmath import randomized_svd  # slow to import

            _, lengths, vectors = randomized_svd(x, _RANK, n_iter=2, random_state=0)
            variances, directions = lengths.astype(np.float64) ** 2 / len(x), vectors.T
        else:
            wide = len(x) < x.shape[1]
            variances, vectors = np.linalg.eigh((x @ x.T if wide else x.T @ x).astype(np.float64) / len(x))
            kept = np.maximum(variances, 1e-12) > 1e-6 * variances[-1]
            variances, vectors = np.maximum(variances[kept], 1e-12), vectors[:, kept]
            directions = x.T @ (vectors / np.sqrt(variances * len(x))).astype(np.float32) if wide else vectors
        directions = directions.astype(np.float32, copy=False)
        return cls(mean, directions * factors[:, None].astype(np.float32), variances, x @ directions)

    def unfold(self, head: Floats) -> tuple[Floats, Floats]:
        """A head (axes, outputs) as a weight (outputs, features), and what that adds to the bias."""
        weight = (self.directions @ head.astype(np.float32)).T
        return weight, -weight @ self.mean


def variable_axes(training: Variables, curvature: float = CURVATURE) -> tuple[Encoding, Axes]:
    encoding = Encoding.learn(training)
    return encoding, Axes.of(encoding.design(training.values), training.weights(curvature))


Term = Callable[[Floats], tuple[Floats, Callable[[Floats], Floats]]]
"""From a head (axes, outputs) to its logits (outputs, cases), and the way back from their gradient to its own."""


def plain(x: Floats) -> Term:
    return lambda head: (head.T @ x.T, lambda errors: (errors @ x).T)


def attending(x: Floats, sizes: Ints) -> Term:
    """`pooled_logits` with attention, on the coordinates of every picture of every case."""
    starts = np.cumsum(sizes) - sizes

    def term(head: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
        own = head.T @ x.T
        attention = np.exp(own - np.maximum.reduceat(own, starts, axis=1).repeat(sizes, axis=1))
        attention /= np.add.reduceat(attention, starts, axis=1).repeat(sizes, axis=1)
        logits = np.add.reduceat(attention * own, starts, axis=1)
        slopes = attention * (1 + own - logits.repeat(sizes, axis=1))
        return logits, lambda errors: ((errors.repeat(sizes, axis=1) * slopes) @ x).T

    return term


def solve(objective: Objective, *parts: tuple[Term, Floats, Floats]) -> tuple[list[Floats], Floats]:
    """Each part is a term with the variances and penalties of its axes. Returns each one's head, and the bias.

    Minimises the objective plus sum(penalties * head**2) / 2. With the curvature divided out, L-BFGS ends in a few
    dozen steps.
    """
    from scipy.optimize import minimize  # slow to import, and only workers need it

    outputs, ends = len(objective.start), np.cumsum([len(variances) for _, variances, _ in parts])
    penalties = np.concatenate([*(own for _, _, own in parts), [0.0]])[:, None]
    variances = np.concatenate([*(own for _, own, _ in parts), [1.0]])[:, None]
    steps = 1 / np.sqrt(variances * objective.curvature + penalties)

    def loss(flat: Floats) -> tuple[float, Floats]:
        whole = flat.reshape(-1, outputs) * steps
        *heads, bias = np.split(whole.astype(np.float32), ends)
        terms = [term(head) for (term, _, _), head in zip(parts, heads, strict=True)]
        value, errors = objective.evaluate(sum((logits for logits, _ in terms), bias.T))
        pull = penalties * whole
        gradient = np.vstack([*(back(errors) for _, back in terms), errors.sum(axis=1)]) + pull
        return np.vdot(pull, whole) / 2 + value, (gradient * steps).ravel()

    start = np.zeros((len(steps), outputs))
    start[-1] = objective.start / steps[-1]
    limits = {"maxiter": 200, "maxcor": 5, "ftol": 1e-6, "gtol": 1e-6}
    found = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options=limits).x
    *heads, bias = np.split(found.reshape(-1, outputs) * steps, ends)
    return heads, bias[0]


def solving_seconds(cases: int, features: int, outputs: int) -> float:
    """Roughly one core's time for `Axes.of` and `solve`."""
    rank = min(cases, features) if min(cases, features) <= _EXACT else _RANK
    return 0.01 + (3 * cases * features * rank + 8 * rank**3 + 200 * (cases + 300) * rank * outputs) / 6e10
