"""What could give a label away without being anatomy: the material of the search for shortcuts."""

import re
from collections.abc import Iterator, Sequence
from datetime import date

import numpy as np
from numpy.typing import NDArray

from foldwise.arrays import Floats
from foldwise.data.cases import Gathering
from foldwise.data.grouping.sources import Suspect
from foldwise.data.table import Table
from foldwise.targets.shortcuts import Clue

_STORAGE = ("file:format", "file:compression")
_ALIKE = 0.9
_TAGS = {
    "file format and compression": _STORAGE,
    "the camera (EXIF)": ("exif:make", "exif:model", "exif:software", "exif:lensmodel", "exif:bodyserialnumber"),
    "the device (DICOM)": tuple(
        f"dicom:{tag}"
        for tag in (
            *("modality", "manufacturer", "manufacturermodelname", "stationname", "institutionname", "detectortype"),
            *("deviceserialnumber", "softwareversions", "convolutionkernel", "slicethickness", "kvp"),
        )
    ),
    "the view (DICOM)": tuple(
        f"dicom:{tag}"
        for tag in ("viewposition", "patientposition", "bodypartexamined", "seriesdescription", "protocolname")
    ),
}
_DATES = ["dicom:acquisitiondate", "dicom:seriesdate", "dicom:studydate", "dicom:contentdate"]
_DATES += ["exif:datetimeoriginal", "exif:datetime"]
_FLAT = 10
"""A row or column of a thumbnail whose grey levels span no more than this is padding."""


def clues(table: Table, suspects: Sequence[Suspect]) -> Iterator[Clue]:
    """Each has a line for every image of the table."""
    if table.has_images:
        yield from _of_pictures(table)
    for suspect in suspects:
        yield Clue(suspect.title, categories=[suspect.values], is_artefact=suspect.is_source)


def case_clues(gathering: Gathering) -> Iterator[Clue]:
    """Each has a line for every case. How much was recorded often follows from how ill the patient was."""
    counts = np.bincount(gathering.owners), np.bincount(gathering.owners, gathering.table.facts["frames"])
    if any(map(np.ptp, counts)):
        yield Clue("the number of images or frames in a case", np.column_stack(counts))


def _of_pictures(table: Table) -> Iterator[Clue]:
    width, height = table.facts["size"].T
    yield Clue("image size and shape", np.column_stack([width, height, width / height]), [width * 2**14 + height])
    colours = table.facts["colours"]
    is_grey = (np.ptp(colours, axis=3) <= 1).all(axis=(1, 2))
    for name, keys in _TAGS.items():
        if present := [table.columns[key].values for key in keys if key in table.columns]:
            yield Clue(name, categories=present + [is_grey] * ("file:format" in keys))
    # Among files that were stored alike, the size only says how much detail the anatomy has.
    storage = [table.columns[key].values for key in _STORAGE if key in table.columns]
    if any(np.unique(values.astype(str), return_counts=True)[1].max() < _ALIKE * len(table) for values in storage):
        size = table.facts["bytes"]
        yield Clue(
            "file size, dimensions and format",
            np.column_stack([width, height, size, size / width / height]),
            storage,
        )
    yield Clue("borders and padding", _borders(table.facts["print"]["grey"]))
    yield Clue("brightness and colour outside the subject", _surround(colours, table.facts["print"]["grey"]))
    if dates := [table.columns[key].values for key in _DATES if key in table.columns]:
        yield Clue(
            "the date of the image", np.array([[_day(next(filter(None, own), ""))] for own in zip(*dates, strict=True)])
        )


def _borders(grey: NDArray[np.uint8]) -> Floats:
    """How many flat lines each side starts with, and how much of the outermost lines is pure black or white."""
    margins = []
    for axis in (1, 2):
        flat = np.ptp(grey, axis=axis) <= _FLAT
        margins += [np.cumprod(lines, axis=1, dtype=np.uint8).sum(axis=1) for lines in (flat, flat[:, ::-1])]
    rim = np.concatenate([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]], axis=1)
    return np.column_stack([*margins, (rim <= 3).mean(axis=1), (rim >= 252).mean(axis=1)])


def _surround(colours: NDArray[np.uint8], grey: NDArray[np.uint8]) -> Floats:
    """The colour of the corners, and the extremes in each and along each side, where a marker or a label would be."""
    corners = colours[:, [0, 0, -1, -1], [0, -1, 0, -1]].mean(axis=1)
    ends = (slice(None, 8), slice(-8, None))
    patches = [grey[:, rows, columns].reshape(len(grey), -1) for rows in ends for columns in ends]
    patches += [
        side[:, end, 8:-8].reshape(len(grey), -1)
        for side in (grey, grey.swapaxes(1, 2))
        for end in (slice(4), slice(-4, None))
    ]
    extremes = [pick(patch, axis=1) for patch in patches for pick in (np.min, np.max)]
    return np.column_stack([corners.mean(axis=1), corners[:, [0, 2]] - corners[:, [1]], *extremes])


def _day(text: str) -> float:
    """0 where there is no date."""
    try:
        return date.fromisoformat(re.sub(r"\D", "", text)[:8]).toordinal()
    except ValueError:
        return 0
