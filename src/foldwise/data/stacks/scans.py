"""DICOM's stacks: the frames of one file, and the files of one series."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import pydicom

from foldwise.arrays import Floats
from foldwise.data import dicom
from foldwise.data.intensity import StoredPixels
from foldwise.data.stacks import geometry

Plane = tuple[Floats, Floats, float]
"""The directions down and across a slice, and how far along their normal it lies."""


class Frames:
    """A cine loop keeps its order. The frames of an enhanced CT or MR are ordered by their positions."""

    def __init__(self, path: str, header: pydicom.Dataset) -> None:
        self.path, self.count, self.tags = path, int(header.NumberOfFrames), dicom.tags(header)
        self._planes = [_plane(header, frame) for frame in range(self.count)]

    @classmethod
    def of(cls, path: str) -> Self | None:
        with dicom.explained():
            count = dicom.header(path, ["NumberOfFrames"]).get("NumberOfFrames")
            return cls(path, dicom.header(path)) if int(count or 1) > 1 else None

    @property
    def typical(self) -> int:
        return self.count // 2

    def read_frames(self, indices: Sequence[int]) -> StoredPixels:
        return _read_in_order([(self.path, frame) for frame in range(self.count)], self._planes, indices)


class Series:
    def __init__(self, paths: Sequence[str]) -> None:
        self.paths, self.count, self.tags = paths, len(paths), dict[str, str]()

    @property
    def typical(self) -> int:
        return self.count // 2

    def read_frames(self, indices: Sequence[int]) -> StoredPixels:
        with dicom.explained():
            planes = [_plane(dicom.header(path, _PLACING), 0) for path in self.paths]
        return _read_in_order([(path, 0) for path in self.paths], planes, indices)


_PLACING = ["ImageOrientationPatient", "ImagePositionPatient", "PerFrameFunctionalGroupsSequence"]
_PLACING += ["SharedFunctionalGroupsSequence"]


def _plane(header: pydicom.Dataset, frame: int) -> Plane | None:
    def value(sequence: str, name: str) -> Any:
        return dicom.holder(header, frame, sequence).get(name) or ()

    directions = np.array(value("PlaneOrientationSequence", "ImageOrientationPatient"), float)
    position = np.array(value("PlanePositionSequence", "ImagePositionPatient"), float)
    if directions.shape != (6,) or position.shape != (3,) or not np.cross(directions[:3], directions[3:]).any():
        return None
    across, down = directions.reshape(2, 3)
    return down, across, float(position @ geometry.normal(down, across))


def _read_in_order(
    frames: Sequence[tuple[str, int]], planes: Sequence[Plane | None], indices: Sequence[int]
) -> StoredPixels:
    """`indices` count the frames by position. If any frame lacks its position, all stay as they were given."""
    known = [plane for plane in planes if plane]
    has_positions = len(known) == len(frames)
    order = np.argsort([plane[2] for plane in known], kind="stable") if has_positions else np.arange(len(frames))
    taken = order[list(indices)].tolist()
    stored = dicom.guarded(frames[taken[0]][0], partial(dicom.decode_frames, [frames[index] for index in taken]))
    if not has_positions:
        return stored
    upright = [geometry.upright(values, *known[index][:2]) for index, values in zip(taken, stored.frames, strict=True)]
    return replace(stored, frames=upright)
