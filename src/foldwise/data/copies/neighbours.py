"""Near neighbours among many unit vectors, in near-linear time."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from foldwise.arrays import Floats, Ints

_LEAF = 384
_SAMPLE = 64

Codes = NDArray[np.int8]
"""Unit vectors times 127."""


def encode(vectors: Floats) -> Codes:
    lengths = np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
    return np.rint(vectors * (127 / lengths)).astype(np.int8)


def near_pairs(codes: Codes, owners: Ints, least: float, seed: int) -> Ints:
    """Each vector with its nearest of another owner in its leaf of one random tree, if their cosine is `least`.

    A pair is one number: the lower position times `len(codes)`, plus the higher. Each seed finds other pairs.
    """
    found = [np.empty(0, np.int64)]
    for leaf in _leaves(codes, np.random.default_rng(seed)):
        vectors, own = codes[leaf].astype(np.float32), owners[leaf].astype(np.int32)
        alike = vectors @ vectors.T.copy()  # Whole numbers, so the result is the same on every processor.
        alike[own[:, None] == own] = 0
        nearest = alike.argmax(axis=1)
        close = alike[np.arange(len(leaf)), nearest] >= least * 127**2
        ends = leaf[close], leaf[nearest[close]]
        found.append(np.minimum(*ends) * len(codes) + np.maximum(*ends))
    return np.concatenate(found)


def _leaves(codes: Codes, random: np.random.Generator) -> Iterator[Ints]:
    """Halve the vectors again and again, each time along a random direction in which they vary much."""
    waiting = [np.arange(len(codes))] if len(codes) else []
    while waiting:
        rows = waiting.pop()
        if len(rows) <= _LEAF:
            yield rows
            continue
        sample = codes[rows[random.integers(len(rows), size=_SAMPLE)]].astype(np.int64)
        sample -= sample.sum(axis=0) // _SAMPLE
        direction = sample.T @ (sample @ sample[0])
        direction = (direction * 127 // max(1, np.abs(direction).max())).astype(np.float32)
        along = np.concatenate(
            [codes.take(part, axis=0) @ direction for part in np.array_split(rows, len(rows) // 2**14 + 1)]
        )
        order = rows[np.argpartition(along.astype(np.int64) * len(codes) + rows, len(rows) // 2)]
        waiting += [np.sort(order[: len(rows) // 2]), np.sort(order[len(rows) // 2 :])]
