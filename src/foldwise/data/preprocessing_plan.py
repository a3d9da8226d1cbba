"""Derives a `PreprocessingConfig` from the development images' intensity statistics. It reads no label."""

import math

import numpy as np
from numpy.typing import NDArray

from foldwise.data.intensity import AIR_HOUNSFIELD, PixelEncoding
from foldwise.data.preprocessing import PreprocessingConfig, Scaling
from foldwise.data.table import Table

_EIGHT_BIT = (PixelEncoding.UINT8, PixelEncoding.WIDENED)
_MIN_WIDENED_LEVEL = 32
"""Wide integers that typically stay below this are counts or labels, which would be black as 8-bit values."""
_CT_SHARE = 0.8
"""If this share of the deep images is CT, the rest are taken for crops without fat or air, and share the window."""
_WINDOW_COVERAGE = 95
"""The window holds the robust limits of this percentage of the CT images."""
_WINDOW_STEP = 50
"""Its ends are rounded outwards to a multiple of this many Hounsfield units, so that it shows no patient's values."""


def derive_preprocessing(table: Table, window: tuple[float, float] | None) -> PreprocessingConfig:
    """Return the config for the development images in `table`. `window` is the user's `--window`."""
    facts = table.facts[~table.is_test]
    if not table.has_images or not len(facts):
        return PreprocessingConfig()
    encodings = facts["encoding"].astype(str)
    present = set(map(PixelEncoding, encodings))
    scalings = dict.fromkeys(_EIGHT_BIT, Scaling.STORED)
    if window:
        scalings |= dict.fromkeys(set(PixelEncoding) - {PixelEncoding.UINT8}, Scaling.WINDOW)
        is_dicom = any(column.origin == "dicom" for column in table.columns.values())
        if present == {PixelEncoding.UINT8} and (is_dicom or facts["frames"].any()):
            scalings[PixelEncoding.UINT8] = Scaling.WINDOW
        return _build_config(scalings, window, present)

    is_ct = encodings == PixelEncoding.HOUNSFIELD
    is_eight_bit = _find_eight_bit_images(encodings, facts["limits"][:, 1])
    arbitrary_count = int(np.sum(~is_ct & ~is_eight_bit))
    is_mostly_deep = is_eight_bit.mean() < 0.5
    if is_mostly_deep:
        scalings = dict.fromkeys(PixelEncoding, Scaling.PERCENTILES)
    elif arbitrary_count:
        scalings[PixelEncoding.ARBITRARY] = Scaling.PERCENTILES
    if is_ct.sum() > (1 - _CT_SHARE) * arbitrary_count:
        window = _derive_ct_window(facts["limits"][is_ct])
        scalings[PixelEncoding.HOUNSFIELD] = Scaling.WINDOW
        if is_mostly_deep and is_ct.sum() >= _CT_SHARE * (is_ct.sum() + arbitrary_count):
            scalings = dict.fromkeys(PixelEncoding, Scaling.WINDOW) | {PixelEncoding.UINT8: Scaling.STORED}
            scalings = {encoding: scaling for encoding, scaling in scalings.items() if encoding in present}
    elif is_ct.any():
        scalings[PixelEncoding.HOUNSFIELD] = Scaling.PERCENTILES
    return _build_config(scalings, window, present)


def _build_config(
    scalings: dict[PixelEncoding, Scaling], window: tuple[float, float] | None, present: set[PixelEncoding]
) -> PreprocessingConfig:
    """A model that saw only windowed images refuses 8-bit ones, whose window is unknown."""
    is_all_windowed = all(scalings[encoding] == Scaling.WINDOW for encoding in present)
    kept = {
        encoding: scaling
        for encoding, scaling in sorted(scalings.items())
        if scaling == Scaling.WINDOW or not is_all_windowed
    }
    return PreprocessingConfig(scalings=kept, window=window)


def _find_eight_bit_images(encodings: NDArray[np.str_], upper_limits: NDArray[np.float32]) -> NDArray[np.bool_]:
    is_widened = encodings == PixelEncoding.WIDENED
    is_low_count = is_widened.any() and 1 < np.median(upper_limits[is_widened]) < _MIN_WIDENED_LEVEL
    return (encodings == PixelEncoding.UINT8) | (is_widened & (not is_low_count))


def _derive_ct_window(limits: NDArray[np.float32]) -> tuple[float, float]:
    """Return the centre and the width, from each CT image's robust limits (n_images, 2)."""
    low = max(AIR_HOUNSFIELD, float(np.percentile(limits[:, 0], 100 - _WINDOW_COVERAGE)))
    high = float(np.percentile(limits[:, 1], _WINDOW_COVERAGE))
    low = _WINDOW_STEP * math.floor(low / _WINDOW_STEP)
    high = max(low + _WINDOW_STEP, _WINDOW_STEP * math.ceil(high / _WINDOW_STEP))
    return (low + high) / 2, high - low
