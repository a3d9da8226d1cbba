"""Whether a picture is like those that a model learned from, by a summary that holds no case's features."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.arrays import Bools, Floats, Ints

_AXES, _GROUPS_AN_AXIS = 10, 10
_CLIP = 3.0
"""In standard deviations. Without it, an axis could be one odd patient's own direction."""
_FOLDS, _MARGIN = 5, math.log(1.5)


@dataclass(frozen=True)
class Familiarity:
    centre: Floats
    scale: Floats
    axes: Floats
    """(features, axes): the main ways in which the development pictures differ from each other."""
    limit: Floats
    """One number: the distance past which a case is unfamiliar."""

    @classmethod
    def learn(cls, features: Floats, sizes: Ints, groups: Ints) -> Self:
        """The limit lies half beyond 95% of the cases' distances, each from a summary without its own group.

        A higher quantile would hang on one odd case in a hundred. But where the tail is long, 98% stay within it.
        `features` has a line for each picture, and `sizes` and `groups` an entry for each case.
        """
        members = np.unique(groups, return_inverse=True)[1]
        count, fold = min(_AXES, (members.max() + 1) // _GROUPS_AN_AXIS), members % _FOLDS
        distances = []
        for number in np.unique(fold):
            held = np.repeat(fold == number, sizes)
            distances.append(cls._summary(features[~held], count).distances(features[held], sizes[fold == number]))
        most, nearly_all = np.quantile(np.concatenate(distances), [0.95, 0.98], method="weibull")
        return replace(cls._summary(features, count), limit=np.array([max(most + _MARGIN, nearly_all)]))

    @classmethod
    def _summary(cls, features: Floats, count: int) -> Self:
        centre, scale = features.mean(axis=0, dtype=np.float64), floored(features.std(axis=0, dtype=np.float64))
        scores = np.clip((features - centre) / scale, -_CLIP, _CLIP)
        axes = np.random.default_rng(0).normal(size=(len(centre), min(count, len(centre) // 2)))
        for _ in range(8):  # Subspace iteration, since only a few of perhaps thousands of axes are wanted.
            axes = np.linalg.qr(scores.T @ (scores @ axes))[0]
        return cls(centre, scale, np.ascontiguousarray(axes), np.zeros(1))

    def distances(self, features: Floats, sizes: Ints) -> Floats:
        """For each case, the mean log of what the axes leave unexplained in its pictures' leading features."""
        scores = (features[:, : len(self.centre)] - self.centre) / self.scale
        unexplained = np.square(scores - scores @ self.axes @ self.axes.T).sum(axis=1)
        return np.add.reduceat(np.log(unexplained + 1e-9), np.cumsum(sizes) - sizes) / sizes

    def is_unfamiliar(self, features: Floats, sizes: Ints) -> Bools:
        return self.distances(features, sizes) > self.limit


def floored(deviations: Floats) -> Floats:
    """A feature that hardly varies in training must not be blown up where it does vary."""
    return np.maximum(deviations, 0.1 * deviations.mean() + 1e-6)
