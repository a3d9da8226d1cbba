"""NIfTI files, through nibabel, and the arrays of 3-D MedMNIST."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foldwise.data.intensity import StoredPixels
from foldwise.data.limits import check_volume
from foldwise.data.sources import Source
from foldwise.data.stacks import geometry
from foldwise.errors import UserError

_THICKER = 1.5
"""Slices are cut across the axis whose voxels are this much longer than the others. With none, they are axial."""


@dataclass
class Volume:
    count: int
    tags: dict[str, str]
    slices: Callable[[Sequence[int]], NDArray[Any]]

    @classmethod
    def of_array(cls, source: Source) -> Self:
        values = np.frombuffer(source.read(), source.dtype).reshape(source.shape)
        return cls(len(values), {}, lambda which: values[list(which)])

    @classmethod
    def of_nifti(cls, path: str) -> Self:
        import nibabel

        try:
            file: Any = nibabel.load(path)
        except nibabel.filebasedimages.ImageFileError:
            raise UserError("not a NIfTI file, or a damaged one") from None
        if not hasattr(file, "affine"):
            raise UserError("a NIfTI file that holds no volume")
        shape, stored = (*file.shape, 1, 1)[:3], file.get_data_dtype()
        if math.prod(file.shape[3:]) > 1 or stored.kind not in "iuf":
            raise UserError("a NIfTI file with several time points or channels; save each as a 3-D volume of numbers")
        check_volume(math.prod(shape) * stored.itemsize)
        steps = (file.affine[:3, :3] * [[-1], [-1], [1]]).T  # NIfTI's first two axes oppose DICOM's.
        lengths = np.linalg.norm(steps, axis=1)
        directions = steps / lengths[:, None]
        axis = int(np.abs(directions[:, 2]).argmax())
        if min(shape) == 1 or lengths.max() > _THICKER * np.median(lengths):
            axis = int(np.argmin(shape) if min(shape) == 1 else lengths.argmax())
        down, across = np.delete(directions, axis, axis=0)
        order = 1 if directions[axis] @ geometry.normal(down, across) > 0 else -1

        @cache
        def load_voxels() -> NDArray[Any]:
            return np.moveaxis(np.asanyarray(file.dataobj.get_unscaled()).reshape(shape), axis, 0)[::order]

        def slices(which: Sequence[int]) -> NDArray[Any]:
            taken = np.array([geometry.upright(load_voxels()[at], down, across) for at in which])
            slope, intercept = file.dataobj.slope, file.dataobj.inter
            return taken if (slope, intercept) == (1, 0) else taken * slope + intercept

        return cls(shape[axis], {"file:format": f"NIfTI {stored.name}"}, slices)

    @property
    def typical(self) -> int:
        return self.count // 2

    def read_frames(self, indices: Sequence[int]) -> StoredPixels:
        """NaN, as resampling and masking leave it, is padding."""
        return StoredPixels(list(self.slices(indices)), container="volume")
