"""The most confident mistakes, and the pictures that a user may ask for."""

import io
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from foldwise.arrays import Floats
from foldwise.report.stored import Sample

SHOWN = 12
_SIDE = 192


@dataclass(frozen=True)
class Mistake:
    id: str
    label: str
    predicted: str
    detail: str
    """The probability of what was wrongly predicted, or a measurement's error."""
    output: int
    """The model's output that it is about."""


@dataclass(frozen=True)
class Picture:
    """Two JPEG thumbnails."""

    image: bytes
    saliency: bytes

    @classmethod
    def of(cls, pixels: NDArray[np.uint8], heat: Floats) -> "Picture":
        """From an image (size, size, 3), and a map of values from 0 to 1 at any resolution."""
        from matplotlib import colormaps

        size = (_SIDE, _SIDE)
        image = Image.fromarray(pixels).resize(size, Image.Resampling.LANCZOS)
        smooth = Image.fromarray(heat.astype(np.float32)).resize(size, Image.Resampling.BILINEAR)
        colours = Image.fromarray(colormaps["inferno"](np.asarray(smooth), bytes=True)[..., :3])
        return cls(_jpeg(image), _jpeg(Image.blend(image.convert("L").convert("RGB"), colours, 0.55)))


def most_confident(sample: Sample) -> list[Mistake]:
    """The worst first, and one for each group, so that one patient cannot fill the list."""
    fold, target = sample.pooled, sample.target
    errors, outputs = target.errors(fold)
    order = np.argsort(-errors, kind="stable")[: np.count_nonzero(errors)]
    firsts = np.sort(np.unique(fold.groups[order], return_index=True)[1])
    return [
        Mistake(sample.ids[fold.rows[at]], *target.mistake(fold[np.array([at])], int(outputs[at])), int(outputs[at]))
        for at in order[firsts[:SHOWN]]
    ]


def _jpeg(image: Image.Image) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85)
    return file.getvalue()
