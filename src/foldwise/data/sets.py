"""Images that belong together, as numbers: each image has the number of its set."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from foldwise.arrays import Ints, Texts


def components(count: int, pairs: Ints) -> Ints:
    """Join the pairs transitively. Each image gets the lowest row in its set."""
    graph = coo_array((np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    return _lowest(connected_components(graph, directed=False)[1])


def union(*divisions: Ints) -> Ints:
    """The smallest sets that keep every set of these divisions whole. Each image gets the lowest row in its set."""
    rows = np.arange(len(divisions[0]))
    return components(len(rows), np.concatenate([np.column_stack([rows, _lowest(sets)]) for sets in divisions]))


def by_value(values: Texts) -> Ints:
    """Images with the same text are one set, and each with no text is alone. Each gets the lowest row in its set."""
    first: dict[str, int] = {}
    return np.array([first.setdefault(value, row) if value else row for row, value in enumerate(values)], np.int64)


def count(sets: Ints) -> int:
    return len(np.unique(sets))


def count_effective(sets: Ints) -> float:
    """The number of equal sets that would hold as many pairs. One set with half of all images keeps it below 4."""
    sizes = np.unique(sets, return_counts=True)[1]
    return float(len(sets) ** 2 / max(1, int(sizes @ sizes)))


def members(sets: Ints) -> list[Ints]:
    """The rows of each set that has several."""
    rows = np.flatnonzero(np.bincount(sets)[sets] > 1)
    rows = rows[np.argsort(sets[rows], kind="stable")]
    return np.split(rows, np.flatnonzero(np.diff(sets[rows])) + 1) if len(rows) else []


def _lowest(sets: Ints) -> Ints:
    _, first, which = np.unique(sets, return_index=True, return_inverse=True)
    return first[which]
