"""AUROC and average precision under many weightings of the same cases at once."""

from collections.abc import Iterable

import numpy as np

from foldwise.arrays import Floats
from foldwise.stats.folds import Fold
from foldwise.stats.metric import mean_of_scored, ratio


class Ranking:
    """For each case, the weight of the other classes' cases that outrank it on its own class's probability.

    The cases of each class stand in one block, best first. A sparse matrix adds each rival's weight at the first
    case that it outranks, and a running sum carries it down the block. A rival that outranks none costs nothing,
    and the order is found once for all replicates. A rival that ties counts with the share `tie`.
    """

    def __init__(self, fold: Fold, classes: Iterable[int], tie: float) -> None:
        from scipy.sparse import csr_array  # slow to import, and prediction does not need it

        blocks, last_equal, places, rivals, shares = [], [], [], [], []
        start = 0
        for label in classes:
            rank = -fold.probabilities[:, label]
            own, others = np.flatnonzero(fold.labels == label), np.flatnonzero(fold.labels != label)
            own = own[np.argsort(rank[own])]
            others = others[rank[others] <= rank[own].max(initial=-np.inf)]
            level = np.searchsorted(rank[own], rank[others], side="left")
            below = np.searchsorted(rank[own], rank[others], side="right")
            tied = below > level
            rest = tied & (below < len(own))
            places += [start + level, start + below[rest]]
            rivals += [others, others[rest]]
            shares += [np.where(tied, tie, 1.0), np.full(rest.sum(), 1 - tie)]
            last_equal.append(start + np.searchsorted(rank[own], rank[own], side="right") - 1)
            blocks.append(own)
            start += len(own)
        self.order, self.last_equal = np.concatenate(blocks), np.concatenate(last_equal)
        self.sizes = np.array([len(block) for block in blocks])
        self.starts = np.cumsum(self.sizes) - self.sizes
        entries = np.concatenate(shares), (np.concatenate(places), np.concatenate(rivals))
        self.entering = csr_array(entries, shape=(start, len(fold.rows)))

    def _down_blocks(self, values: Floats) -> Floats:
        running = np.cumsum(values, axis=0)
        return running - np.repeat((running - values)[self.starts], self.sizes, axis=0)

    def _per_class(self, values: Floats, own: Floats) -> tuple[Floats, Floats]:
        """The weighted mean of `values` in each block, and the block's weight."""
        totals = np.add.reduceat(own, self.starts)
        return ratio(np.add.reduceat(values * own, self.starts), totals), totals

    def auroc(self, weights: Floats) -> Floats:
        if not len(self.order):
            return np.full(weights.shape[1], np.nan)
        outranked, totals = self._per_class(self._down_blocks(self.entering @ weights), weights[self.order])
        return 1 - mean_of_scored(ratio(outranked, weights.sum(axis=0) - totals))

    def average_precision(self, weights: Floats) -> Floats:
        if not len(self.order):
            return np.full(weights.shape[1], np.nan)
        own = weights[self.order]
        hits = self._down_blocks(own)[self.last_equal]
        precision = np.nan_to_num(ratio(hits, hits + self._down_blocks(self.entering @ weights)))
        return mean_of_scored(self._per_class(precision, own)[0])
