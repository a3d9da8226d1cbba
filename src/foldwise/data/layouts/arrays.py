"""MedMNIST's npz files: `train_images` with `train_labels`, and the same for val and test."""

import math
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from foldwise.data.limits import check_pixels, check_rows
from foldwise.data.parts import part_named
from foldwise.data.sheets import Row
from foldwise.data.sources import Source, check_zip, unpacked
from foldwise.data.table import Entry, Table
from foldwise.errors import UserError, listing


def read_arrays(file: Path) -> Table:
    try:
        with zipfile.ZipFile(file) as archive:
            check_zip(archive)
            names = sorted(archive.namelist())
            entries = [entry for name in names if name.endswith("images.npy") for entry in _entries(archive, name)]
    except Exception as error:  # On damaged bytes, zipfile and NumPy's header parser raise almost anything.
        raise UserError(f"Cannot read {file.name} as an npz file of images: {error}.") from None
    if not entries:
        held = listing(name.removesuffix(".npy") for name in names)
        raise UserError(f"{file.name} holds {held}. Name its arrays train_images and train_labels, as MedMNIST does.")
    check_rows(len(entries), file.name)
    return Table.of(
        "MedMNIST's layout: arrays of images and labels.", entries, {"label": "label"}, roles={"label": "label"}
    )


def picture_shape(shape: tuple[int, ...], dtype: np.dtype[Any], what: str) -> tuple[int, ...]:
    """The shape of one grey picture, colour picture or grey volume, without a lone channel."""
    own = shape[:-1] if len(shape) > 2 and shape[-1] == 1 else shape
    if dtype.kind not in "iuf" or len(own) not in (2, 3) or not all(own) or own[2:] in ((2,), (4,)):
        raise UserError(
            f"{what} has the shape {shape} and the type {dtype}. It must be numbers in the shape (height, width), "
            "(height, width, 3) or (slices, height, width)"
        )
    check_pixels(*(own[:2] if own[2:] in ((), (3,)) else own[1:]))
    return own


def _entries(archive: zipfile.ZipFile, member: str) -> list[Entry]:
    prefix, name = member.removesuffix("images.npy"), member.removesuffix(".npy")
    with archive.open(member) as array:
        read_header = npy.read_array_header_1_0 if npy.read_magic(array) == (1, 0) else npy.read_array_header_2_0
        (count, *sides), fortran_order, dtype = read_header(array)
        start = array.tell()
    if fortran_order:
        raise UserError(f"{name} is stored in Fortran order. Store it in C order")
    shape = picture_shape(tuple(sides), dtype, f"Each image of {name}")
    check_rows(count, name)
    path, length = str(Path(str(archive.filename)).resolve()), math.prod(shape) * dtype.itemsize
    if unpacked(path, member).stat().st_size < start + count * length:
        raise UserError(f"{name} is cut short")
    entries = []
    for index, label in enumerate(_labels(archive, f"{prefix}labels.npy", count)):
        id_ = f"{prefix or 'image_'}{index:06}"
        source = Source(path, member, start + index * length, length, shape, dtype.str)
        entries.append(Entry(id_, source, id_, (Row({"label": label}, id_),), part_named(prefix.rstrip("_"))))
    return entries


def _labels(archive: zipfile.ZipFile, member: str, count: int) -> list[str]:
    """One label for each image. They are empty if the array is absent, which `predict` does not mind."""
    if member not in archive.namelist():
        return [""] * count
    with archive.open(member) as array:
        labels = npy.read_array(array, allow_pickle=False)
    if labels.ndim == 2 and labels.shape[1] > 1 and len(labels) == count and np.isin(labels, (0, 1)).all():
        return ["|".join(map(str, np.flatnonzero(own))) for own in labels]
    if labels.shape not in ((count,), (count, 1)):
        raise UserError(
            f"{member} has the shape {labels.shape}. Store one class, or a row of 0 and 1, for each of the "
            f"{count:,} images"
        )
    return ["" if label == "nan" else label.strip() for label in np.ravel(labels).astype(str).tolist()]
