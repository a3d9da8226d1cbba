"""Identical pictures, altered copies of one, and neighbouring frames of a video."""

import numpy as np

from foldwise.arrays import Ints
from foldwise.data.cache import cache_file, load_arrays, save_arrays
from foldwise.data.copies.prints import Prints, is_blank
from foldwise.data.sets import components

_SEARCH = 2
"""Raise this when the search changes, so that its old results are not found."""


def families(prints: Prints, earlier: Prints | None = None) -> Ints:
    """For each picture, the first that it is a copy of, directly or through others. A blank one has no copies.

    `earlier` pictures are counted first, so a copy of one of those gets a number below their count.
    """
    if earlier is not None:
        return families(np.concatenate([earlier, prints]))[len(earlier) :]
    shown = np.flatnonzero(~is_blank(prints))
    hashes, firsts, kind = np.unique(prints["hash"][shown], return_index=True, return_inverse=True)
    distinct = shown[firsts]  # In the order of their hashes, so that neither names nor labels shape the result.
    pairs = [np.column_stack([distinct[kind], shown])]
    if len(distinct) > 1:
        file = cache_file("copies", _SEARCH, hashes.tobytes(), prints["grey"][distinct, 0].tobytes(), suffix=".npz")
        if (found := load_arrays(file)) is None:
            from foldwise.data.copies.search import altered_copies

            save_arrays(file, found := {"pairs": altered_copies(prints[distinct])})
        pairs.append(distinct[found["pairs"]])
    return components(len(prints), np.concatenate(pairs))
