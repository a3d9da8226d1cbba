"""Decoded pixel values of any data type: what their numbers mean, and how they map to 8 bits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldwise.arrays import Floats
from foldwise.errors import UserError

Pixels = NDArray[np.uint8]

PERCENTILES = (0.5, 99.5)
"""The robust limits of an image's values, as in nnU-Net (Isensee et al., 2021)."""
AIR_HOUNSFIELD = -1024.0
_PADDING_HOUNSFIELD = -1200
"""No tissue is this low. Scanners pad with values such as -2000 and -3024."""
_FAT_HOUNSFIELD = -50
"""Fat and air lie below this. Magnitude images and standardised floats have no such values."""
_BONE_HOUNSFIELD = 2000
_SAMPLE_SIZE = 2**17
"""Statistics are computed on a regular grid of about this many pixels."""
_WIDENING_FACTORS = (1 / 255, 1.0, 257.0, 256.0)
"""The factors by which programs store 8-bit values in floats or in 16 bits."""
_WIDENING_TOLERANCE = 0.07
"""In 8-bit levels: the rounding error of float16."""


class PixelEncoding(StrEnum):
    UINT8 = "uint8"
    WIDENED = "widened"
    """8-bit values in a wider type, such as `array / 255` or a 16-bit PNG of multiples of 257."""
    HOUNSFIELD = "hounsfield"
    ARBITRARY = "arbitrary"
    """More than 8 bits, in units that differ between devices."""


@dataclass(frozen=True)
class StoredPixels:
    """One image, or some frames of one volume, after any modality LUT and before any scaling."""

    frames: Sequence[NDArray[Any]]
    """Each has the shape (height, width) or (height, width, 3). NaN marks padding."""
    is_inverted: bool = False
    """Whether the lowest value is white."""
    container: str = "picture"
    """`picture`, `dicom` or `volume`."""
    modality: str = ""
    """DICOM's Modality tag."""
    opacity: Pixels | None = None

    @property
    def is_grey(self) -> bool:
        return self.frames[0].ndim == 2

    @cached_property
    def sample(self) -> Floats:
        """The values on a regular grid, without padding."""
        pixel_count = sum(frame.shape[0] * frame.shape[1] for frame in self.frames)
        step = max(1, int(math.sqrt(pixel_count / _SAMPLE_SIZE)))
        values = np.concatenate([frame[::step, ::step].ravel() for frame in self.frames], dtype=np.float64)
        values = values[~np.isnan(values)]
        return values if len(values) else np.zeros(1)

    @cached_property
    def value_range(self) -> tuple[float, float]:
        """The minimum and the maximum, without padding."""
        low = float(np.fmin.reduce([np.fmin.reduce(frame, axis=None) for frame in self.frames]))
        high = float(np.fmax.reduce([np.fmax.reduce(frame, axis=None) for frame in self.frames]))
        if math.isinf(low) or math.isinf(high):
            raise UserError("some pixels are NaN or infinite; replace them with numbers")
        return (0.0, 0.0) if math.isnan(low) else (low, high)

    @cached_property
    def widening_factor(self) -> float | None:
        """The factor that turns integers from 0 to 255 into these values, if there is one."""
        low, high = self.value_range
        for factor in _WIDENING_FACTORS if low >= 0 else ():
            if high / factor <= 255 + _WIDENING_TOLERANCE:
                levels = self.sample / factor
                # Values that are all near 0, as in a diffusion map, are near integers for every factor.
                is_underflow = 0 < high / factor < 1 - _WIDENING_TOLERANCE
                if np.abs(levels - levels.round()).max() <= _WIDENING_TOLERANCE and not is_underflow:
                    return factor
        return None

    @cached_property
    def encoding(self) -> PixelEncoding:
        if self.frames[0].dtype == np.uint8:
            return PixelEncoding.UINT8
        if self.is_grey and self.modality == "CT":
            return PixelEncoding.HOUNSFIELD
        if self.widening_factor:
            return PixelEncoding.WIDENED
        if self.is_grey and self.modality in ("", "OT") and self._has_hounsfield_range():
            return PixelEncoding.HOUNSFIELD
        return PixelEncoding.ARBITRARY

    def compute_limits(self, percentiles: tuple[float, float] = PERCENTILES) -> tuple[float, float]:
        """Return these percentiles of the values, or their whole range in an image that is almost constant."""
        value_range = self.value_range
        low, high = np.percentile(self.sample, percentiles).tolist()
        return (low, high) if low < high else value_range

    def scale_linearly(self, low: float, high: float) -> list[Pixels]:
        """Map `low` to 0 and `high` to 255, or the reverse if the values are inverted. Padding becomes 0."""
        scaled_frames = []
        for frame in self.frames:
            if self.is_inverted:
                scaled = np.subtract(high, frame, dtype=np.float64)
            else:
                scaled = np.subtract(frame, low, dtype=np.float64)
            scaled *= 255
            scaled /= high - low or 1
            np.fmax(scaled.round(out=scaled), 0, out=scaled)
            scaled_frames.append(np.minimum(scaled, 255, out=scaled).astype(np.uint8))
        return scaled_frames

    def _has_hounsfield_range(self) -> bool:
        values = self.sample
        if _PADDING_HOUNSFIELD > values.min() < values.max():
            values = values[values > values.min()]
        lowest, low, median = np.percentile(values, [PERCENTILES[0], 5, 50])
        return bool(lowest <= _FAT_HOUNSFIELD and low >= _PADDING_HOUNSFIELD and median <= _BONE_HOUNSFIELD)


def require_finite(values: NDArray[Any]) -> NDArray[Any]:
    """Return the values of a format in which NaN does not mean padding."""
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise UserError("some pixels are NaN or infinite; replace them with numbers")
    return values
