"""The array types that every package shares."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.floating[Any]]
Bools = NDArray[np.bool_]
Texts = NDArray[Any]
Labels = NDArray[Any]
"""As a target encodes them: for each case a class's number, a measurement, or a row of 1, 0 and -1 for unknown."""
Tensors = Any
"""A NumPy array or a torch tensor, for arithmetic that serves both."""


def library(values: Tensors) -> Any:
    """numpy or torch, whichever the values belong to. Functions that both have can then be written once."""
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def like(numbers: Any, values: Tensors) -> Tensors:
    """The numbers as the values are: of their library and type, and on their device."""
    return np.asarray(numbers, values.dtype) if isinstance(values, np.ndarray) else values.new_tensor(numbers)
