"""The step that says what each level of folders stands for: a part, the class, or a patient."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from itertools import groupby

import numpy as np

from foldwise.arrays import Texts
from foldwise.data.layouts.folders import FOLDER, LEVELS
from foldwise.data.parts import infer_parts, part_named
from foldwise.data.table import Column, Table, objects
from foldwise.errors import UserError, listing
from foldwise.settings import DataOptions
from foldwise.targets.polarity import sound_like_classes
from foldwise.text import column_key, fold

_MEANINGLESS = {"images", "image", "imgs", "img", "data"}
_PLAIN_PARTS = {"train", "training", "val", "valid", "validation", "test", "testing"}
_UNLABELLED = {"", "unknown", "unlabelled", "unlabeled", "test"}
_LOPSIDED = 0.6
"""A training part holds at least this share of the images."""

Steps = list[list[str]]
"""For each image, the folders that lead to it."""


def level_key(depth: int) -> str:
    return LEVELS[depth] if depth < len(LEVELS) else f"subfolder{depth}"


def arrange(table: Table, options: DataOptions) -> Table:
    """The folders become the columns `folder`, `subfolder`, `subfolder2`, ... The first is usually the class."""
    if table.layout != FOLDER or not len(table):
        return table
    label = column_key(options.label_column or "")
    table, steps = _take_parts(table, _steps(table), options)
    levels = _levels(steps)
    table, depth = _with_levels(table, levels), len(levels)
    from_names = options.pattern and "label" in table.columns and not label
    if from_names or ((options.metadata or options.pattern) and label not in levels and (label or not depth)):
        return table

    tops = levels.get("folder", objects([""] * len(table)))
    classes = set(map(fold, tops[~table.is_test])) - {""}
    if table.is_test.any() and classes and set(map(fold, tops[table.is_test])) <= _UNLABELLED - classes:
        steps, tops = [own for own, test in zip(steps, table.is_test, strict=True) if not test], tops[~table.is_test]
        table = table.ignoring(table.is_test, "as a test folder without labels")
    if (tops == "").any():
        raise UserError(
            f"These images are in no class folder: {listing(sorted(table.ids[tops == '']))}. Put each in a folder "
            "named for its class, or give a table of images and labels in place of the folder."
        )
    if label == "subfolder" or (not label and _classes_lie_below(steps)):
        layout, roles = "Folders with a subfolder for each class", {"label": "subfolder", "patients": "folder"}
    else:
        layout, roles = "Class folders" + " with subfolders" * (depth > 1), {"label": "folder", "patients": "subfolder"}
    parts = sorted({f"{part}/" for part in table.parts if part})
    return replace(table, layout=f"{layout}, in {listing(parts)}." if parts else f"{layout}.").with_roles(**roles)


def with_folders(table: Table) -> Table:
    """The same columns for data without labels, where no level stands for anything."""
    return _with_levels(table, _levels(_steps(table))) if table.layout == FOLDER else table


def _steps(table: Table) -> Steps:
    return [[step for step in path.split("/")[:-1] if step.lower() not in _MEANINGLESS] for path in table.paths]


def _levels(steps: Steps) -> dict[str, Texts]:
    depth = max(map(len, steps), default=0)
    return {level_key(at): objects(own[at] if at < len(own) else "" for own in steps) for at in range(depth)}


def _with_levels(table: Table, levels: dict[str, Texts]) -> Table:
    return table.with_columns(
        {key: Column(key, "folder", values) for key, values in levels.items() if key not in table.columns}
    )


def _take_parts(table: Table, steps: Steps, options: DataOptions) -> tuple[Table, Steps]:
    """Find the level of folders that holds the parts, note each image's, and remove that level from its steps."""
    unpacked = [[step for step, _ in groupby(own)] for own in steps]  # Unpacking makes seg_train/seg_train.
    top, *others = {own[0] if own else "" for own in unpacked}
    if (
        not others
        and min(map(len, unpacked)) > 1
        and (not part_named(top) or all(part_named(own[1]) for own in unpacked))
    ):
        unpacked = [own[1:] for own in unpacked]  # It also adds a folder above all.
    below = [own[1] if len(own) > 1 else "" for own in unpacked]
    names = set(below)
    if len(names) <= 3 and all(map(part_named, names)) and len(set(map(part_named, names))) > 1:
        unpacked = [[own[1], own[0], *own[2:]] for own in unpacked]  # Each class has its own train and test.
    if not (parts := _top_parts(unpacked, options)):
        return table, steps
    found = objects(parts[own[0]] if own else "" for own in unpacked)
    table = replace(table, parts=found).with_roles(split="")
    if guessed := [f"{name!r} is the {part} part" for name, part in parts.items() if part and not part_named(name)]:
        text = f"The top folders hold the same classes, so {listing(guessed)}."
        table = table.noting("note", "split", text, "--split none develops on all of them.")
    unlabelled = np.array([bool(own) and not parts[own[0]] for own in unpacked])
    kept = [own[1:] for own, dropped in zip(unpacked, unlabelled, strict=True) if not dropped]
    return table.ignoring(unlabelled, "for lying in a folder without labels"), kept


def _top_parts(steps: Steps, options: DataOptions) -> dict[str, str]:
    """The part that each top folder is, if they are parts. One with no labels beside them gets none."""
    sizes, inside = _tops(steps)
    if not sizes:
        return {}
    largest = max(sizes, key=lambda top: (bool(inside[top]), sizes[top]))
    alike = {top for top in sizes if 2 * len(inside[top] & inside[largest]) > len(inside[top])}
    mirrored = len(alike) > 1 and len(inside[largest]) > 1
    plain = {top for top in sizes if top.lower() in _PLAIN_PARTS}
    if plain < sizes.keys() and set(map(fold, plain)) == {"valid"} and not mirrored:  # A class may be called valid.
        return {}
    named = {
        top
        for top in sizes
        if part_named(top) and (top in plain or mirrored or len(sizes) == 1 or "train" in map(part_named, sizes))
    }
    if not plain and not mirrored and not all(inside[top] for top in named if part_named(top) == "train"):
        return {}
    if not named and column_key(options.split or "") != "folder":
        lopsided = len(sizes) == 2 and sizes[largest] >= _LOPSIDED * sizes.total()
        if options.label or not (lopsided and mirrored and _sound_like_classes(inside[largest], sizes)):
            return {}
    parts = named | alike if mirrored else named or set(sizes)
    others = sorted(sizes.keys() - parts)
    if others and (not mirrored or any(inside[top] for top in others)):
        raise UserError(
            f"The folder holds both parts ({listing(sorted(parts))}) and other folders of images ({listing(others)}). "
            "Move the others away, or give the training folder as the data and the test folder with --test."
        )
    if fold(options.split or "") == "none":
        return dict.fromkeys(others, "") | {top: part_named(top) or "train" for top in parts}
    return dict.fromkeys(others, "") | infer_parts({top: sizes[top] for top in parts}, "the top folders")


def _tops(steps: Steps) -> tuple[Counter[str], dict[str, set[str]]]:
    """The number of images in each top folder, and the names of its subfolders."""
    inside = defaultdict(set)
    for own in steps:
        if len(own) > 1:
            inside[own[0]].add(fold(own[1]))
    return Counter(own[0] for own in steps if own), inside


def _sound_like_classes(names: Collection[str], rivals: Collection[str]) -> bool:
    return sound_like_classes(names) and not sound_like_classes(rivals)


def _classes_lie_below(steps: Steps) -> bool:
    """Whether the subfolders are the classes. Where the top folders share them, either level could be."""
    sizes, inside = _tops(steps)
    inner = set().union(*inside.values())
    shared = len(inner) > 1 and len(sizes) > 1 and all(inside[top] == inner for top in sizes)
    if shared and len(sizes) <= 3 and _sound_like_classes(inner, sizes) and inner != {"0", "1"}:
        return True
    worded = not any(re.search(r"\d", name) for name in inner)
    if (len(sizes) > len(inner) > 1 or (shared and worded)) and not _sound_like_classes(sizes, inner):
        raise UserError(
            f"{len(sizes):,} folders share the subfolders {listing(sorted(inner))}, so either could be the classes. "
            "Choose with --label folder or --label subfolder; the other is then taken as the patient. If the folders "
            "are a training and a test part, give --split folder."
        )
    return False
