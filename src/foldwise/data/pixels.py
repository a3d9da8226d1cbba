"""Decoded images in one file that workers map."""

import shutil
from functools import partial
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy

from foldwise.arrays import Ints
from foldwise.data.cache import cache_file, is_whole, store
from foldwise.data.dataset import Dataset
from foldwise.data.images import load_view
from foldwise.data.parallel import ordered_map
from foldwise.errors import UserError
from foldwise.files import Asset


def pixel_file(dataset: Dataset, rows: Ints, size: int) -> Asset:
    """A .npy file of uint8 in the shape (pictures, size, size, 3), named by its content and written once."""
    views = [view for row in rows.tolist() for view in dataset.views[row]]
    config = dataset.preprocessing.with_size(int(size))
    file = cache_file("pixels", [view.digest for view in views], config.model_dump(), suffix=".npy")
    shape = (sum(view.size for view in views), int(size), int(size), 3)

    def fill(out: BinaryIO) -> None:
        npy.write_array_header_1_0(out, {"descr": "|u1", "fortran_order": False, "shape": shape})
        for pixels in ordered_map(partial(load_view, config=config), views, chunk=dataset.chunk):
            out.write(pixels.data)

    if not is_whole(file):
        if (needed := int(np.prod(shape))) > (free := shutil.disk_usage(file.parent).free):
            raise UserError(
                f"The decoded images need {needed / 1e9:.1f} GB, and {file.parent} has {free / 1e9:.1f} GB free. "
                "Make room, move the cache with FOLDWISE_CACHE, or lower --size or --sample."
            )
        store(file, fill)
    return Asset(file, file.stem)
