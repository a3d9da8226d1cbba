"""What is kept of a picture to recognise it by."""

import hashlib

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from foldwise.arrays import Bools

SIDE = 64
PRINT = np.dtype([("hash", "S32"), ("grey", np.uint8, (SIDE, SIDE)), ("aspect", np.float32)])
"""A hash of the pixels, a square grey thumbnail, and the picture's width over its height."""
Prints = NDArray[np.void]
Grey = NDArray[np.uint8]

_BLANK = 2
"""A thumbnail whose grey levels span no more than this shows nothing."""


def shrink(picture: Image.Image) -> Image.Image:
    return picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR)


def take_print(picture: Image.Image, small: Image.Image) -> tuple[str, Grey, float]:
    """A record of type `PRINT`. `small` is `shrink(picture)`."""
    pixels = hashlib.sha256(repr(picture.size).encode() + picture.tobytes()).hexdigest()
    return pixels[:32], np.asarray(small.convert("L")), picture.width / picture.height


def coarsened(grey: Grey, side: int) -> Grey:
    """Thumbnails as they would be if only `side` pixels a side were known of them."""
    small = (Image.fromarray(one).resize((side, side), Image.Resampling.BILINEAR) for one in grey)
    return np.array([one.resize((SIDE, SIDE), Image.Resampling.BICUBIC) for one in small]).reshape(-1, SIDE, SIDE)


def is_blank(prints: Prints) -> Bools:
    return np.ptp(prints["grey"], axis=(1, 2)) <= _BLANK
