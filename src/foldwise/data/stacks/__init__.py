"""Clips and volumes: sources that hold many pictures, of which a few are taken at even steps."""

from collections.abc import Sequence
from typing import Protocol

from foldwise.data.preprocessing import Decoded
from foldwise.data.sources import Source
from foldwise.data.suffixes import NIFTI_SUFFIXES, PICTURE_SUFFIXES, VIDEO_SUFFIXES, is_dicom


class Stack(Protocol):
    """Its pictures are in the order of time or of position. No more of it is held in memory than they need."""

    count: int
    tags: dict[str, str]

    @property
    def typical(self) -> int:
        """The picture that stands for it in the audit."""

    def read_frames(self, indices: Sequence[int]) -> Decoded:
        """Decode the frames at these ascending indices."""


def open_stack(source: Source) -> Stack | None:
    """None for a single picture. Each reader is imported only when its kind is met."""
    name = source.path.lower()
    if source.slices:
        from foldwise.data.stacks.scans import Series

        return Series(source.slices)
    if source.is_volume or (not source.is_part and name.endswith(NIFTI_SUFFIXES)):
        from foldwise.data.stacks.volumes import Volume

        return Volume.of_array(source) if source.is_volume else Volume.of_nifti(source.path)
    if source.is_part or name.endswith(PICTURE_SUFFIXES):
        return None
    if name.endswith(VIDEO_SUFFIXES):
        from foldwise.data.stacks.video import Video

        return Video(source.path)
    if is_dicom(source._replace(length=132).read()):
        from foldwise.data.stacks.scans import Frames

        return Frames.of(source.path)
    return None


def evenly(count: int, most: int) -> list[int]:
    """The middle of each of so many equal parts."""
    taken = min(count, most)
    return [(2 * part + 1) * count // (2 * taken) for part in range(taken)]
