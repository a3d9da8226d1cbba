"""Labelled cases without their pixels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foldwise.arrays import Bools, Floats, Ints, Labels, Texts
from foldwise.stats.folds import Fold
from foldwise.targets.target import Target


@dataclass(frozen=True)
class Cases:
    """Some cases of a data set. Every array has one entry for each case."""

    rows: Ints
    """Positions in the whole data set, ascending. A case keeps its row in every subset."""
    labels: Labels
    """As the target encodes them."""
    groups: Ints
    """Cases with the same number stay on one side of every split."""
    target: Target
    blocks: Texts | None = None
    """The site or the user's own fold of each case. Where given, these are the folds."""

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Ints | Bools | slice) -> Self:
        """The cases at these ascending positions, or under this mask."""
        blocks = None if self.blocks is None else self.blocks[which]
        return replace(self, rows=self.rows[which], labels=self.labels[which], groups=self.groups[which], blocks=blocks)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.target.classes

    @property
    def strata(self) -> Ints:
        return self.target.strata(self.labels)

    @property
    def n_groups(self) -> int:
        return len(np.unique(self.groups))

    @property
    def counts(self) -> dict[str, int]:
        """The number of cases in each class."""
        return dict(zip(self.classes, self.target.counts(self.labels).tolist(), strict=True))

    def can_be_scored(self) -> bool:
        """Whether they have two different labels, or of several labels a scored one that is present and absent."""
        if not self.target.parts:
            return len(np.unique(self.labels)) > 1
        judged = self.predicted_as(np.zeros(self.labels.shape)).judged
        return any(self.classes[output] not in self.target.rare for output in judged)

    def ranked(self) -> "Cases":
        """The same cases, with labels that have an AUROC."""
        labels = self.target.as_ranked(self.predicted_as(np.zeros((len(self), 1))), self.labels).labels
        return replace(self, labels=labels, target=self.target.ranked)

    def predicted_as(self, predictions: Floats, repeat: int = 0, number: int = 0) -> Fold:
        return Fold(self.rows, self.labels, self.groups, predictions, repeat, number)
