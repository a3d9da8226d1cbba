"""How decoded images become a network's input. It is derived from the development data and stored with the model."""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import Self

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field

from foldwise.data.intensity import PERCENTILES, PixelEncoding, Pixels, StoredPixels
from foldwise.errors import UserError, joined

Decoded = StoredPixels | Iterable[Image.Image]
"""What a reader returns for an image, or for some frames of a stack. 8-bit grey and RGB pictures need no array."""

PREPROCESSING_VERSION = 3
"""Raise this when the same config would give other pixels, and keep the earlier rules for stored models."""

_ENCODING_NAMES = {
    PixelEncoding.UINT8: "8-bit values",
    PixelEncoding.WIDENED: "8-bit values in a wider type",
    PixelEncoding.HOUNSFIELD: "CT values in Hounsfield units",
    PixelEncoding.ARBITRARY: "values of more than 8 bits in arbitrary units",
}
_MIN_FLOAT_BRIGHTNESS = 1 / 8
"""Floats count as an interpolated 8-bit image if their maximum reaches this share of 1, or of 255."""


class Scaling(StrEnum):
    STORED = "stored"
    """The 8-bit values that the file holds."""
    WINDOW = "window"
    """One linear map for all images."""
    PERCENTILES = "percentiles"
    """A linear map between percentiles of each image or volume, which undoes any gain and offset."""


class PreprocessingConfig(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    version: int = Field(PREPROCESSING_VERSION, ge=1, le=PREPROCESSING_VERSION)
    size: int = Field(224, gt=0)
    """Each image is resized to this many pixels a side."""
    scalings: dict[PixelEncoding, Scaling] = {}
    """An image of an encoding without an entry is refused. Versions 1 and 2 have fixed rules instead."""
    window: tuple[float, float] | None = None
    """The centre and the width for `Scaling.WINDOW`."""
    percentiles: tuple[float, float] = PERCENTILES
    requires_stack: bool = False
    """Whether every development case had a volume or a clip, so that a single slice is refused."""

    def with_size(self, size: int) -> Self:
        return self.model_copy(update={"size": size})

    def with_window(self, window: tuple[float, float] | None) -> Self:
        """Return the config for new data and their `--window`, which maps deep images for a model of 8-bit ones."""
        if window in (None, self.window):
            return self
        if set(self.scalings.values()) != {Scaling.STORED}:
            raise UserError("A model reads images as it did in training, so --window cannot change here. Leave it out.")
        scalings = dict.fromkeys(PixelEncoding, Scaling.WINDOW) | {PixelEncoding.UINT8: Scaling.STORED}
        return self.model_copy(update={"window": window, "scalings": scalings})

    def convert_to_8_bit(self, decoded: Decoded) -> Iterator[Image.Image]:
        """Yield each frame in 8-bit grey or RGB. Raises `UserError` for an encoding that the model cannot take."""
        if isinstance(decoded, StoredPixels):
            frames = self._scale(decoded) if self.version >= 3 else self._scale_by_fixed_rules(decoded)
            yield from (_build_image(frame, decoded.opacity) for frame in frames)
        elif self.version < 3 or self.scalings.get(PixelEncoding.UINT8) == Scaling.STORED:
            yield from decoded
        else:
            for image in decoded:
                yield from self.convert_to_8_bit(StoredPixels([np.asarray(image)]))

    def describe_refusal(self, encoding: PixelEncoding) -> str:
        """Return why an image of this encoding, which has no scaling, cannot be used."""
        accepted = joined(_ENCODING_NAMES[known] for known in self.scalings if known != PixelEncoding.WIDENED)
        advice = "store it as they were"
        if set(self.scalings.values()) == {Scaling.STORED}:
            advice = "convert it to 8 bits as they were, or give the mapping with --window CENTRE,WIDTH"
        return f"it has {_ENCODING_NAMES[encoding]}, and the development images had {accepted}; {advice}"

    def _scale(self, stored: StoredPixels) -> list[Pixels]:
        scaling = self.scalings.get(stored.encoding)
        if scaling == Scaling.WINDOW and stored.is_grey and self.window:
            return stored.scale_linearly(*_get_window_limits(self.window))
        if scaling == Scaling.PERCENTILES or (scaling == Scaling.WINDOW and not stored.widening_factor):
            return stored.scale_linearly(*stored.compute_limits(self.percentiles))
        if scaling is not None:
            factor = 1 if stored.encoding == PixelEncoding.UINT8 else stored.widening_factor or 1
            return stored.scale_linearly(0, 255 * factor)
        if self.scalings.get(PixelEncoding.WIDENED) == Scaling.STORED and (white := _infer_float_white(stored)):
            return stored.scale_linearly(0, white)
        raise UserError(self.describe_refusal(stored.encoding))

    def _scale_by_fixed_rules(self, stored: StoredPixels) -> list[Pixels]:
        """Versions 1 and 2: an image that is not 8-bit, and any grey DICOM, is scaled to its own range."""
        is_scan = stored.is_grey and stored.container != "picture"
        low, high = stored.value_range
        if is_scan and self.window:
            return stored.scale_linearly(*_get_window_limits(self.window))
        if stored.encoding == PixelEncoding.UINT8 and not (is_scan and stored.container == "dicom"):
            return list(stored.frames)
        if self.version == 1 and not is_scan and stored.frames[0].dtype.kind in "iu" and low >= 0:
            for factor in (1, 257, 256):
                if high <= 255 * factor and not any((frame % factor).any() for frame in stored.frames):
                    return stored.scale_linearly(0, 255 * factor)
        return stored.scale_linearly(low, high)


AUDIT_PREPROCESSING = PreprocessingConfig(version=2)
"""For the audit's thumbnails. It needs no other image, and gives the thumbnails that earlier runs have stored."""


def _get_window_limits(window: tuple[float, float]) -> tuple[float, float]:
    centre, width = window
    return centre - width / 2, centre + width / 2


def _infer_float_white(stored: StoredPixels) -> float | None:
    """Return 1 or 255 if the values are floats on that scale, as resizing an 8-bit image leaves them."""
    low, high = stored.value_range
    if stored.frames[0].dtype.kind != "f" or stored.container == "dicom" or low < 0:
        return None
    return next((white for white in (1.0, 255.0) if _MIN_FLOAT_BRIGHTNESS * white <= high <= white), None)


def _build_image(pixels: Pixels, opacity: Pixels | None) -> Image.Image:
    image = Image.fromarray(np.ascontiguousarray(pixels))
    if opacity is None:
        return image
    return Image.composite(image.convert("RGB"), Image.new("RGB", image.size, "white"), Image.fromarray(opacity))
