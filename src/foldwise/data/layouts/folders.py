"""A folder of images. What its subfolders mean is for `levels` to say, once masks are out of the way."""

from dataclasses import replace

import numpy as np

from foldwise.data.matching import Index
from foldwise.data.sheets import SHEET_SUFFIXES, read_sheet
from foldwise.data.sources import Source
from foldwise.data.suffixes import VIDEO_SUFFIXES
from foldwise.data.table import Column, Entry, Table, objects
from foldwise.data.walk import Tree
from foldwise.errors import UserError, counted
from foldwise.settings import DataOptions
from foldwise.text import column_key

FOLDER = "A folder of images."
LEVELS = ("folder", "subfolder")
"""The columns that the two top folders above an image make."""
_ANNOTATIONS = "val/val_annotations.txt"


def list_images(tree: Tree) -> Table:
    """Every image in the tree, without labels. A few videos among pictures are no part of the data."""
    videos = [path for path in tree.images if path.lower().endswith(VIDEO_SUFFIXES)]
    strays = set(videos if len(videos) < len(tree.images) / 2 else ())
    table = Table.of(FOLDER, [Entry(path, Source(tree.full(path)), path) for path in tree.images if path not in strays])
    if ignored := tree.others + tree.hidden + sorted(strays):
        text = f"Ignored as hidden or not an image: {counted(len(ignored), 'file')}."
        return table.noting("note", "ignored", text, ids=ignored)
    return table


def read_folders(tree: Tree, options: DataOptions) -> Table:
    if _ANNOTATIONS in tree.others:
        return _tiny_imagenet(tree)
    if column_key(options.label_column or "") not in LEVELS and not options.metadata:
        _refuse_sheet(tree, options.encoding)
    return list_images(tree)


def _tiny_imagenet(tree: Tree) -> Table:
    try:
        lines = (tree.root / _ANNOTATIONS).read_text(encoding="utf-8-sig").splitlines()
        annotated = {name: label for name, label, *_ in (line.split() for line in lines if line.strip())}
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read {_ANNOTATIONS} as lines of a file name and a class: {error}.") from None
    table = list_images(tree)
    unlabelled = np.array([not path.startswith(("train/", "val/")) for path in table.paths])
    table = table.leaving_out(unlabelled, "ignored", "for having no label")
    steps = [path.split("/") for path in table.paths]
    labels = objects(annotated.pop(path[-1], "") if path[0] == "val" else path[1] for path in steps)
    return replace(
        table.with_columns({"folder": Column("folder", "folder", labels)}).with_roles(label="folder"),
        layout="Tiny ImageNet's layout: class folders in train/, and val/ with its annotations as the test set.",
        parts=objects("test" if path[0] == "val" else "train" for path in steps),
        bad={f"val/images/{name}": "no such file" for name in annotated},
    )


def _refuse_sheet(tree: Tree, encoding: str | None) -> None:
    """Where a sheet names the images, the folders need not be classes, and the sheet may name patients."""
    names = [name for name in tree.others if "/" not in name and name.lower().endswith(SHEET_SUFFIXES)]
    index = Index(tree.images if names else [])
    for name in names:
        way_out = "If the folders are the classes, give that table with --metadata, or ignore it with --label folder."
        try:
            rows = read_sheet(tree.root / name, encoding, index.find).rows
        except UserError as error:
            if name.lower().endswith(".txt") or "needs a header row" in str(error):
                continue
            raise UserError(f"The folder holds {name}, which may name its patients. {error} {way_out}") from None
        named = {cell for row in rows for cell in row.cells.values() if index.find(cell)}
        if len(rows[0].cells) > 1 and len(named) > min(len(rows), len(tree.images)) / 2:
            raise UserError(
                f"The folder holds {name}, which names its images. Give {tree.root / name} in place of the folder. "
                + way_out
            )
