"""Predictions for cases that a model did not train on: what every figure is computed from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from foldwise.arrays import Bools, Floats, Ints, Labels

UNKNOWN = -1
"""Among several labels, one that is not known for a case."""


@dataclass(frozen=True, eq=False)
class Fold:
    """One model's predictions for cases that it did not train on."""

    rows: Ints
    labels: Labels
    groups: Ints
    probabilities: Floats
    """(cases, outputs). For a measurement, the one column holds the predicted value."""
    repeat: int = 0
    number: int = 0
    decisions: Labels | None = None
    """The predicted labels, once a rule has decided."""
    origins: Ints | None = None
    """In a pool, which of its folds each case came from."""

    def __getitem__(self, which: Ints | Bools) -> "Fold":
        cases = self.rows[which], self.labels[which], self.groups[which]
        decisions, origins = (None if own is None else own[which] for own in (self.decisions, self.origins))
        return Fold(*cases, self.probabilities[which], self.repeat, self.number, decisions, origins)

    @property
    def predicted(self) -> Labels:
        return self.probabilities.argmax(axis=1) if self.decisions is None else self.decisions

    def against_rest(self, output: int) -> "Fold":
        """Two classes: one class against the others, or one of several labels among the cases where it is known."""
        risks = self.probabilities[:, output]
        if self.labels.ndim == 1:
            labels, decisions = (
                self.labels == output,
                risks >= 0.5 if self.decisions is None else self.decisions == output,
            )
        else:
            labels, decisions = (
                self.labels[:, output],
                risks >= 0.5 if self.decisions is None else self.decisions[:, output],
            )
        both = np.column_stack([1 - risks, risks])
        two = replace(self, labels=labels.astype(np.int64), probabilities=both, decisions=decisions.astype(np.int64))
        return two[two.labels != UNKNOWN]

    @property
    def judged(self) -> Ints:
        """The outputs whose ranking counts: the positive one of two classes, or else all that have cases."""
        if self.labels.ndim == 2:
            return np.flatnonzero((self.labels == 1).any(axis=0) & (self.labels == 0).any(axis=0))
        return np.array([1]) if self.probabilities.shape[1] == 2 else np.unique(self.labels)


def pool(folds: Sequence[Fold]) -> Fold:
    """Several folds as one."""
    names = ("rows", "labels", "groups", "probabilities")
    rows, labels, groups, probabilities = (np.concatenate([getattr(fold, name) for fold in folds]) for name in names)
    decided = all(fold.decisions is not None for fold in folds)
    decisions = np.concatenate([fold.predicted for fold in folds]) if decided else None
    origins = np.repeat(np.arange(len(folds)), [len(fold.rows) for fold in folds])
    return Fold(rows, labels, groups, probabilities, decisions=decisions, origins=origins)
