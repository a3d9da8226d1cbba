"""Proposes copies that were squashed, and perhaps mirrored or given a quarter turn: their coarse detail is the same."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from foldwise.arrays import Floats
from foldwise.data.copies.neighbours import encode, near_pairs
from foldwise.data.copies.pixels import Proposal, even_detail
from foldwise.data.copies.prints import SIDE, Prints

_WAVES = np.cos(np.pi / SIDE * np.outer(np.arange(1, 11), np.arange(SIDE) + 0.5)).astype(np.float32)
_SYMMETRIES = list(product((1, -1), (1, -1), (False, True)))
"""The eight of a square: the signs of x and of y, and whether the two are then swapped."""
_ALIKE = 0.8
_PROPOSALS = 2
"""The most that each picture makes."""


def propose(prints: Prints) -> Iterator[Proposal]:
    """Each picture takes part in all eight positions, which also gives each pair eight chances to meet."""
    sketches = np.array([_WAVES @ even_detail(grey.astype(np.float32), 3) @ _WAVES.T for grey in prints["grey"]])
    codes = np.stack([encode(_moved(sketches, *one).reshape(len(prints), -1)) for one in _SYMMETRIES], axis=1)
    codes = codes.reshape(-1, codes.shape[-1])
    owners, position = np.divmod(np.arange(len(codes)), len(_SYMMETRIES))
    first, second = np.divmod(near_pairs(codes, owners, _ALIKE, seed=0), len(codes))
    order = np.argsort(-np.einsum("ij,ij->i", codes[first], codes[second], dtype=np.int32), kind="stable")
    bests = order[np.sort(np.unique((owners[first] * len(prints) + owners[second])[order], return_index=True)[1])]
    made, middle = np.zeros(len(prints), np.int64), np.full(2, (SIDE - 1) / 2)
    for one, other in zip(first[bests], second[bests], strict=True):
        if made[ends := owners[[one, other]]].min() < _PROPOSALS:
            made[ends] += 1
            linear = _matrix(*_SYMMETRIES[position[other]]).T @ _matrix(*_SYMMETRIES[position[one]])
            yield Proposal(int(ends[0]), int(ends[1]), np.column_stack([linear, middle - linear @ middle]))


def _moved(sketches: Floats, x: int, y: int, swapped: bool) -> Floats:
    """Mirroring a picture changes the sign of its odd waves."""
    orders = np.arange(1, len(_WAVES) + 1)
    mirrored = sketches * np.outer(y**orders, x**orders).astype(np.float32)
    return mirrored.swapaxes(1, 2) if swapped else mirrored


def _matrix(x: int, y: int, swapped: bool) -> Floats:
    return np.diag([x, y]).astype(float)[:: -1 if swapped else 1]
