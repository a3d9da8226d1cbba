"""Data that a Python program holds: a DataFrame, arrays or PIL images. Their pixels are kept in the cache."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from foldwise.data.cache import cache_file, is_whole, store
from foldwise.data.layouts.arrays import picture_shape
from foldwise.data.limits import check_rows
from foldwise.data.pictures import flattened
from foldwise.data.sheets import Row, Sheet
from foldwise.data.sources import Source
from foldwise.data.table import Entry, Table
from foldwise.errors import UserError, counted, listing
from foldwise.files import digest
from foldwise.text import column_key


@dataclass(frozen=True)
class Held:
    sheet: Sheet
    images: Sequence[Any] | None = None
    """One for each row. Without them, a column names the files."""
    labels: tuple[str, ...] = ()
    """The columns that were given as the labels."""

    def __str__(self) -> str:
        return self.sheet.name


def hold(data: Any, labels: Any = None, groups: Any = None) -> Held:
    """`labels` has a value for each image, or a row of them. Columns that hold pictures are the images."""
    import pandas as pd

    images: Any = None
    if isinstance(data, pd.DataFrame):
        frame, name = data.reset_index(drop=not any(data.index.names)), "the DataFrame"
        pictured = [column for column, own in frame.items() if len(own) and _is_picture(own.iloc[0])]
        if len(pictured) > 1:
            raise UserError(
                f"Several columns hold pictures: {listing(pictured)}. Give each a row, and name their case."
            )
        images, frame = list(frame[pictured[0]]) if pictured else None, frame.drop(columns=pictured)
    elif isinstance(data, Image.Image) or (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        images, name = [data] if isinstance(data, Image.Image) else data, "the images"
        frame = pd.DataFrame(index=range(len(images)))
        if len(images) and isinstance(images[0], str | os.PathLike):
            images, frame = None, frame.assign(image=list(map(os.fspath, images)))
    else:
        raise UserError(f"Give a path, a DataFrame, an array or a list of images, not a {type(data).__name__}.")
    named: tuple[str, ...] = ()
    for column, given in (("label", labels), ("patient", groups)):
        if given is not None:
            listed = isinstance(given, list) and any(
                isinstance(one, set | frozenset)
                or (isinstance(one, list | tuple) and (not one or isinstance(one[0], str)))
                for one in given
            )
            more = pd.DataFrame({column: given} if listed else given).reset_index(drop=True)
            if len(more) != len(frame):
                raise UserError(f"There are {len(frame):,} images or rows, but {counted(len(more), column)}.")
            more = more.set_axis([column], axis=1) if more.shape[1] == 1 else more
            frame, named = pd.concat([frame, more], axis=1), tuple(map(str, more)) if column == "label" else named
    if not len(frame):
        raise UserError(f"There is nothing in {name}.")
    check_rows(len(frame), name)
    columns = {column_key(str(header)): str(header) for header in frame.columns}
    if len(columns) < frame.shape[1]:
        raise UserError(f"Columns of {name} share a name. Give each its own.")
    cells = frame.astype(object).where(frame.notna(), "").map(_text).to_numpy().tolist()
    rows = [Row(dict(zip(columns, own, strict=True)), f"row {at} of {name}") for at, own in enumerate(cells)]
    return Held(Sheet(name, columns, rows, "UTF-8", frozenset()), images, named)


def read_held(held: Held) -> Table:
    """The images, each named by its position."""
    assert held.images is not None
    count, shapes, content = len(held.sheet.rows), [], []
    for at in range(count):
        values = _values(held.images[at], at)
        shapes.append((values.shape, values.dtype.str, values.nbytes))
        content.append(digest(values.tobytes()))
    file = cache_file("archives", shapes, content, suffix=".bin")

    def fill(out: BinaryIO) -> None:
        for at in range(count):
            out.write(_values(held.images[at], at).tobytes())  # type: ignore[index]

    if not is_whole(file):
        store(file, fill)
    entries, offset = [], 0
    for at, ((shape, dtype, length), row) in enumerate(zip(shapes, held.sheet.rows, strict=True)):
        source = Source(str(file), "", offset, length, shape, dtype)
        entries.append(Entry(str(at), source, f"{at:07}", (row,)))
        offset += length
    return Table.of(f"{counted(count, 'image')} in memory.", entries, held.sheet.columns)


def _is_picture(cell: Any) -> bool:
    return isinstance(cell, Image.Image) or getattr(cell, "ndim", 0) >= 2


def _text(cell: Any) -> str:
    if isinstance(cell, list | tuple | set):
        return "|".join(sorted(map(_text, cell)))
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _values(image: Any, at: int) -> NDArray[Any]:
    values = np.asarray(flattened(image) if isinstance(image, Image.Image) else image)
    values = values.astype(np.uint8) * 255 if values.dtype == bool else values
    if values.ndim == 3 and len(values) in (1, 3) and values.shape[2] > 4:  # channels first, as torch has them
        values = np.moveaxis(values, 0, 2)
    if values.dtype == np.uint8 and values.shape[2:] == (4,):
        values = np.asarray(flattened(Image.fromarray(values)))
    return np.ascontiguousarray(values).reshape(picture_shape(values.shape, values.dtype, f"Image {at}"))
