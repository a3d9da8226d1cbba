"""From a volume's axes in the patient to slices as a radiologist sees them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from foldwise.arrays import Floats

_SHOWN = {2: ((1, 1), (0, 1)), 1: ((2, -1), (0, 1)), 0: ((2, -1), (1, 1))}
"""For axial, coronal and sagittal slices: the patient's axis and its sign down the picture, and then across it.

The axes are DICOM's: 0 runs to the patient's left, 1 to the back, and 2 to the head.
"""


def normal(down: Floats, across: Floats) -> Floats:
    """The direction through the slices, whichever way they were stored: to the left, the back or the head."""
    through = np.cross(across, down)
    return through * np.sign(through[np.abs(through).argmax()])


def upright(values: NDArray[Any], down: Floats, across: Floats) -> NDArray[Any]:
    """Turn and mirror a slice whose rows and columns run in these directions."""
    (vertical, lower), (horizontal, further) = _SHOWN[int(np.abs(normal(down, across)).argmax())]
    if abs(across[vertical]) > abs(down[vertical]):
        values, down, across = values.swapaxes(0, 1), across, down
    return values[:: 1 if down[vertical] * lower > 0 else -1, :: 1 if across[horizontal] * further > 0 else -1]
