"""Proposes copies that were mirrored, turned, cropped or shifted: pictures whose landmarks agree on one move.

A landmark is a SIFT keypoint (Lowe 2004) of the thumbnail, described so that a mirror image gets the same vector.
"""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np
from numpy.typing import NDArray

from foldwise.arrays import Floats, Ints
from foldwise.data.copies.neighbours import Codes, encode, near_pairs
from foldwise.data.copies.pixels import Proposal, even_detail, unframed
from foldwise.data.copies.prints import SIDE, Prints
from foldwise.data.parallel import ordered_map

_PER_PICTURE = 48
_DIMENSIONS = 40
_TREES = 8
_ALIKE = 0.85
"""The cosine from which two landmarks may be the same."""
_AGREEING = 3
"""So many matches must agree on one move."""
_PROPOSALS = 3
"""The most that each picture makes."""
_MIRRORED = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()
_HAND = np.random.default_rng(0).standard_normal(128).astype(np.float32)

PLACE = np.dtype([("at", np.complex64), ("frame", np.complex64), ("mirrored", np.bool_)])
"""A landmark's position from the picture's centre, its size and direction, and its handedness."""


def propose(prints: Prints) -> Iterator[Proposal]:
    """The best supported first."""
    places, codes, owners = _describe(prints)
    trees = ordered_map(partial(near_pairs, codes, owners, _ALIKE), range(_TREES), chunk=1)
    first, second = _shared(np.concatenate(list(trees)), owners)
    if not len(first):
        return
    pair = np.unique(owners[first] * len(prints) + owners[second], return_inverse=True)[1]
    one, other = places[first], places[second]
    mirrored = one["mirrored"] != other["mirrored"]
    source, frame = (np.where(mirrored, one[name].conj(), one[name]) for name in ("at", "frame"))
    turn, target = other["frame"] / frame, other["at"]

    def agree(a: Ints, b: Ints) -> NDArray[np.bool_]:
        """Whether match b is where match a's move puts it, and is another landmark."""
        step = turn[a] * (source[b] - source[a])
        fits = np.abs(target[b] - target[a] - step) < 1.5 + 0.2 * np.abs(step)
        return fits & (np.abs(step) > 2) & (np.abs(turn[b] / turn[a] - 1) < 0.35) & (mirrored[a] == mirrored[b])

    support = np.ones(len(pair), np.int64)
    for gap in range(1, _PER_PICTURE // 2):
        a = np.flatnonzero(pair[gap:] == pair[:-gap])
        a = a[agree(a, a + gap)]
        support[a] += 1
        support[a + gap] += 1
    order = np.argsort(-support, kind="stable")
    leaders = order[np.sort(np.unique(pair[order], return_index=True)[1])]
    starts, made = np.searchsorted(pair, np.arange(pair[-1] + 2)), np.zeros(len(prints), np.int64)
    for leader in leaders[support[leaders] >= _AGREEING].tolist():
        ends = [int(owners[first[leader]]), int(owners[second[leader]])]
        if made[ends].min() >= _PROPOSALS:
            continue
        made[ends] += 1
        own = np.arange(starts[pair[leader]], starts[pair[leader] + 1])
        own = own[agree(np.full(len(own), leader), own) | (own == leader)]
        yield Proposal(ends[0], ends[1], _move(source[own], target[own], mirrored[leader], prints["aspect"][ends]))


def _shape(aspect: float) -> tuple[int, int]:
    """The width and height at which a thumbnail has its picture's proportions."""
    stretch = float(np.clip(aspect, 1 / 4, 4)) ** 0.5
    return round(SIDE * stretch), round(SIDE / stretch)


def _find(prints: Prints, row: int) -> tuple[NDArray[np.void], Floats]:
    width, height = _shape(prints["aspect"][row])
    picture, content = unframed(prints["grey"][row])
    detail = cv2.resize(even_detail(picture, 3) * content, (width, height), interpolation=cv2.INTER_CUBIC)
    even = (128 + 40 * detail).clip(0, 255).astype(np.uint8)
    points, vectors = cv2.SIFT.create(_PER_PICTURE, 3, 0.02, 10, 1.8, cv2.CV_32F, True).detectAndCompute(even, None)
    places = np.zeros(len(points[:_PER_PICTURE]), PLACE)
    if not points:
        return places, np.zeros((0, 128), np.float32)
    x, y, size, angle = np.array([(*point.pt, point.size, point.angle) for point in points[:_PER_PICTURE]]).T
    places["at"], places["frame"] = x - (width - 1) / 2 + 1j * (y - (height - 1) / 2), size * 1j ** (angle / 90)
    vectors = np.sqrt(vectors[:_PER_PICTURE] / np.maximum(vectors[:_PER_PICTURE].sum(axis=1, keepdims=True), 1))
    places["mirrored"] = (vectors - vectors[:, _MIRRORED]) @ _HAND > 0
    return places, np.where(places["mirrored"][:, None], vectors[:, _MIRRORED], vectors)


def _describe(prints: Prints) -> tuple[NDArray[np.void], Codes, Ints]:
    """Every landmark's place, short vector and picture. The vectors' axes are those in which a sample varies most."""
    rows = range(len(prints))
    sampled = rows[:: len(rows) // 200 + 1]
    sample = np.concatenate([vectors for _, vectors in ordered_map(partial(_find, prints), sampled)])
    centre = sample.sum(axis=0) / max(1, len(sample))
    variances, axes = np.linalg.eigh((sample - centre).T @ (sample - centre))
    axes = (axes * np.maximum(variances, 1e-3) ** -0.2)[:, -_DIMENSIONS:].astype(np.float32)

    def shorten(row: int) -> tuple[NDArray[np.void], Codes]:
        places, vectors = _find(prints, row)
        return places, encode((vectors - centre) @ axes)

    places, codes = zip(*ordered_map(shorten, rows), strict=True)
    return np.concatenate(places), np.concatenate(codes), np.repeat(rows, list(map(len, places)))


def _shared(matches: Ints, owners: Ints) -> tuple[Ints, Ints]:
    """The distinct matches between pictures that have enough of them, in the order of their pictures."""
    matches.sort()
    first, second = np.divmod(matches[np.diff(matches, prepend=-1) > 0], len(owners))
    pictures = owners[first] * len(owners) + owners[second]
    order = np.argsort(pictures, kind="stable")
    counts = np.diff(np.flatnonzero(np.diff(pictures[order], prepend=-1, append=-1)))
    order = order[np.repeat(counts >= _AGREEING, counts)]
    return first[order], second[order]


def _move(source: NDArray[np.complex64], target: NDArray[np.complex64], mirrored: bool, aspects: Floats) -> Floats:
    """The least-squares turn, zoom and shift, as a matrix from the first square thumbnail to the second."""
    spread = source - source.mean()
    turn = np.vdot(spread, target) / max(np.vdot(spread, spread).real, 1e-6)
    shift, hand = target.mean() - turn * source.mean(), -1 if mirrored else 1
    before, after = (np.array(_shape(aspect)) / SIDE for aspect in aspects)
    linear = np.array([[turn.real, -turn.imag * hand], [turn.imag, turn.real * hand]]) * before / after[:, None]
    middle = np.full(2, (SIDE - 1) / 2)
    return np.column_stack([linear, middle + np.array([shift.real, shift.imag]) / after - linear @ middle])
