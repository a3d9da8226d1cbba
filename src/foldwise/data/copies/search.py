"""The search for altered copies: cheap descriptions propose pairs, and the pixels decide."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from foldwise.arrays import Ints
from foldwise.data.copies import landmarks, sketches
from foldwise.data.copies.pixels import agreement, commonness, needed
from foldwise.data.copies.prints import Prints
from foldwise.data.parallel import ordered_map
from foldwise.data.sets import components

_PATTERN, _LEAST_PATTERN = 0.25, 16
"""A family of over this part of the pictures, and of over this many, shares a pattern and not a subject."""


def altered_copies(prints: Prints) -> Ints:
    """Pairs among these pictures, which are distinct and not blank."""
    with threadpool_limits(1):  # The products are small, and our own threads fill the cores.
        proposals = [*sketches.propose(prints), *landmarks.propose(prints)]
        scores = np.fromiter(ordered_map(partial(agreement, prints), proposals), float)
        pairs = np.array([proposal[:2] for proposal in proposals], np.int64).reshape(-1, 2)
        pairs, scores = pairs[scores >= needed(0)], scores[scores >= needed(0)]
        common, involved = np.zeros(len(prints)), np.unique(pairs)
        common[involved] = commonness(prints, involved)
    pairs = pairs[scores >= needed(common[pairs].max(axis=1))]
    family = components(len(prints), pairs)
    return pairs[np.bincount(family)[family[pairs[:, 0]]] <= max(_LEAST_PATTERN, _PATTERN * len(prints))]
