"""The first step: recognise how data is laid out, and list its images."""

from pathlib import Path

from foldwise.data.inputs import Inputs
from foldwise.data.layouts.arrays import read_arrays
from foldwise.data.layouts.folders import list_images, read_folders
from foldwise.data.layouts.listed import read_frame, read_listed
from foldwise.data.layouts.memory import Held, read_held
from foldwise.data.layouts.rows import read_rows
from foldwise.data.layouts.shards import SHARD_SUFFIXES, read_shards
from foldwise.data.sheets import SHEET_SUFFIXES, Sheet, read_sheet
from foldwise.data.table import Table
from foldwise.data.walk import Tree, is_image, walk
from foldwise.errors import UserError, listing
from foldwise.settings import DataOptions

Data = Path | Held


def is_sheet(data: Data) -> bool:
    if isinstance(data, Held):
        return data.images is None
    return data.name.lower().endswith(SHEET_SUFFIXES) and not data.is_dir()


def sheet_of(data: Data, options: DataOptions) -> Sheet:
    return data.sheet if isinstance(data, Held) else read_sheet(data, options.encoding)


def read_layout(data: Data, options: DataOptions, *, labelled: bool, inputs: Inputs | None = None) -> Table:
    """`inputs` are those of a model that the data are for."""
    if isinstance(data, Path) and not data.exists():
        loop = " It is a link that leads nowhere, or in a loop." if data.is_symlink() else ""
        raise UserError(f"There is no file or folder {data}.{loop} Check the path.")
    if inputs and not inputs.images:
        if not is_sheet(data):
            raise UserError(f"This model takes no images, only a table of clinical variables, and {data} is none.")
        return read_rows(sheet_of(data, options), options)
    if inputs:
        ids = inputs.ids(options.id, sheet_of(data, options).columns) if inputs.views and is_sheet(data) else options.id
        options = options.model_copy(update={"id": ids, "covariate": ()})
    if isinstance(data, Held):
        return read_frame(data.sheet, options) if is_sheet(data) else read_held(data)
    if is_sheet(data):
        return read_listed(data, options)
    name = data.name.lower()
    if data.is_dir():
        return _read_folder(data, options, labelled)
    if name.endswith(".npz"):
        return read_arrays(data)
    if name.endswith(SHARD_SUFFIXES):
        return read_shards(data.parent, [data.name])
    if not labelled and is_image(str(data)):
        return list_images(Tree(data.parent.resolve(), [data.name]))
    raise UserError(
        f"{data.name} is not a data set. Give a folder of images, a table (CSV, TSV or xlsx), a MedMNIST npz file or "
        "WebDataset tar shards. Unpack other archives first, and save other spreadsheets as xlsx."
    )


def _read_folder(folder: Path, options: DataOptions, labelled: bool) -> Table:
    tree = walk(folder)
    if tree.images:
        return read_folders(tree, options) if labelled else list_images(tree)
    if shards := [path for path in tree.others if path.lower().endswith(SHARD_SUFFIXES)]:
        return read_shards(folder, shards)
    files = [path for path in tree.others if path.lower().endswith((".npz", *SHEET_SUFFIXES))]
    way_out = f"Did you mean a file in it: {listing(files)}?" if files else "Check the path."
    raise UserError(f"There are no images under {folder}. {way_out}")
