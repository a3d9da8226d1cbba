"""Whether two thumbnails show one picture: they are laid over each other, and their detail is compared."""

from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from foldwise.arrays import Floats, Ints
from foldwise.data.copies.prints import SIDE, Grey, Prints

_ZOOM = 2.3
_COVER = 0.75
"""So much of one picture must lie within the other."""
_CONTENT = 300
"""So many shared pixels must show something."""
_PROMISING = 0.45
_STEPS = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)
_REFERENCES = 300
_CROWD, _LEAST_CROWD = 0.1, 12
"""What a picture shares with this part of the data, and with this many others, is a pattern."""


class Proposal(NamedTuple):
    first: int
    second: int
    move: Floats
    """A 2 x 3 matrix from places in the first thumbnail to places in the second."""


def unframed(grey: Grey) -> tuple[Floats, Grey]:
    """The thumbnail with its padding painted over, and a mask of the rest.

    Padding is flat black or white: a frame, or the corner that a turn leaves. Its edge would outweigh the subject.
    """
    values, square = grey.astype(np.float32), np.ones((3, 3), np.uint8)
    padding = cv2.morphologyEx(((grey <= 4) | (grey >= 251)).astype(np.uint8), cv2.MORPH_OPEN, square)
    if not padding.any():
        return values, 1 - padding
    content = 1 - cv2.dilate(padding, square, iterations=2)
    nearby = _blur(values * content, 2.5) / (_blur(content.astype(np.float32), 2.5) + 1e-9)
    return np.where(content, values, nearby), content


def even_detail(image: Floats, sigma: float) -> Floats:
    """The fine structure at even contrast, so that neither tone nor one strong edge decides."""
    detail = image - _blur(image, sigma)
    return detail / np.sqrt(_blur(detail * detail, sigma) + 1)


def agreement(prints: Prints, proposal: Proposal) -> float:
    """The correlation of the two pictures' detail after the move has been refined. 0 if they cannot be aligned."""
    ends = proposal.first, proposal.second
    move = proposal.move.astype(np.float32)
    if not 1 / _ZOOM < (zoom := _area(move) ** 0.5) < _ZOOM:
        return 0.0
    if zoom < 1:  # Compare at the coarser scale, where both have the detail.
        ends, move, zoom = ends[::-1], cv2.invertAffineTransform(move), 1 / zoom
    (one, own), (other, theirs) = (unframed(prints["grey"][end]) for end in ends)
    fixed, moving = even_detail(one, 2) * own, even_detail(other, 2 * zoom) * theirs
    if _correlation(_blur(fixed, 1), _blur(_warp(moving, move), 1), own & _warp(theirs, move)) < _PROMISING:
        return 0.0
    try:
        move = cv2.findTransformECC(fixed, moving, move, cv2.MOTION_AFFINE, _STEPS, None, 3)[1]
    except cv2.error:  # It does not converge.
        return 0.0
    inside = _warp(np.ones_like(theirs), move)
    if inside.mean() * max(1, _area(move)) < _COVER:
        return 0.0
    shared = own & _warp(theirs, move) & cv2.erode(inside, np.ones((5, 5), np.uint8), borderValue=0)
    return _correlation(_band(one), _band(_warp(other, move)), shared)


def commonness(prints: Prints, rows: Ints) -> Floats:
    """For each of `rows`, how well it agrees, unmoved, with a crowd of the pictures.

    It is at least that of the data's upper quartile: where many parts share one pattern, the others share a rarer one.
    """

    def vector(row: int) -> Floats:
        picture, content = unframed(prints["grey"][row])
        detail = (_band(picture) * content)[2:-2:2, 2:-2:2].ravel()
        return detail / max(float(np.linalg.norm(detail)), 1e-6)

    references = np.random.default_rng(0).permutation(len(prints))[:_REFERENCES]
    crowd = max(_LEAST_CROWD, round(_CROWD * len(references)))
    if crowd >= len(references):
        return np.zeros(len(rows))
    others = np.array([vector(row) for row in references])
    usual = np.quantile(np.sort(others @ others.T)[:, -1 - crowd], 0.75)
    return np.array([max(usual, np.sort(others @ vector(row))[-1 - crowd]) for row in rows])


def needed(common: Floats | float) -> Floats | float:
    """The agreement that makes a copy. It nears 1 for parts off one line, which agree whether copies or not."""
    return 1 - 0.3 * (1 - np.clip(common, 0.1, 1)) ** 2


def _blur(image: Floats, sigma: float) -> Floats:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _band(image: Floats) -> Floats:
    """The detail that survives resizing and compression, with every region given the same weight."""
    detail = _blur(image, 0.8) - _blur(image, 1.8)
    return detail / np.sqrt(_blur(detail * detail, 1.5) + 0.01)


def _warp(image: NDArray[Any], move: Floats) -> NDArray[Any]:
    """The second picture, seen from the first. A mask is 0 beyond its edge."""
    mask = image.dtype == np.uint8
    flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_NEAREST if mask else cv2.INTER_CUBIC)
    return cv2.warpAffine(
        image, move, (SIDE, SIDE), flags=flags, borderMode=cv2.BORDER_CONSTANT if mask else cv2.BORDER_REPLICATE
    )


def _area(move: Floats) -> float:
    return abs(float(move[0, 0] * move[1, 1] - move[0, 1] * move[1, 0]))


def _correlation(one: Floats, other: Floats, where: Grey) -> float:
    a, b = one[where > 0], other[where > 0]
    return float(a @ b / np.sqrt((a @ a) * (b @ b) + 1)) if len(a) >= _CONTENT else 0.0
