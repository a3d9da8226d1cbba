"""The files under a folder, in an order that does not depend on the file system."""

import errno
import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from foldwise.data.limits import MAX_DEPTH, MAX_LINKS, check_rows
from foldwise.data.suffixes import IMAGE_SUFFIXES, is_dicom
from foldwise.errors import UserError, listing
from foldwise.files import OUTPUT_MARK

_CLUTTER = {"thumbs.db", "desktop.ini", "dicomdir", "__macosx", "__pycache__", "@eadir", "$recycle.bin"}


@dataclass
class Tree:
    """Paths relative to `root`, with forward slashes."""

    root: Path
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)

    def full(self, path: str) -> str:
        return os.path.join(self.root, path)  # noqa: PTH118 (a Path for each of a million files is slow)


def stem(path: str) -> str:
    """The path without its image suffix. Dots in a DICOM file's name are no suffix."""
    dots = 2 if path.lower().endswith(".nii.gz") else path.lower().endswith(IMAGE_SUFFIXES)
    return path.rsplit(".", dots)[0]


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _CLUTTER


def is_image(path: str) -> bool:
    """By its suffix, or else by its first bytes, since DICOM files often have no suffix."""
    if path.lower().endswith(IMAGE_SUFFIXES):
        return True
    file = Path(path)
    may_be_dicom = not file.suffix or file.suffix[1:].isdigit()
    try:
        if not file.is_file():
            return may_be_dicom and file.is_symlink()
        with file.open("rb") as opened:
            head = opened.read(132)
    except OSError:
        return may_be_dicom
    return is_dicom(head) or (may_be_dicom and (not head or b"\0" in head))


def walk(root: Path) -> Tree:
    """List a folder. Links are followed."""
    tree, visits = Tree(Path(os.path.realpath(root))), Counter[Path]()

    def visit(folder: Path, prefix: str, above: tuple[Path, ...]) -> None:
        real = folder.resolve()
        visits[real] += 1
        if any(holder.is_relative_to(real) for holder in above):
            raise UserError(f"The link {folder} makes a loop: it leads to a folder that holds it. Remove the link.")
        if visits[real] > MAX_LINKS:
            raise UserError(f"Links lead to {real} in more than the limit of {MAX_LINKS} ways. Remove some.")
        if len(above) > MAX_DEPTH:
            raise UserError(f"{root} has folders deeper than the limit of {MAX_DEPTH} levels. Move the images up.")
        with os.scandir(folder) as listed:
            items = sorted(listed, key=lambda item: item.name)
        for item in items:
            if is_hidden(item.name) or (item.is_dir() and Path(item, OUTPUT_MARK).exists()):
                tree.hidden.append(prefix + item.name)
            elif item.is_dir():
                visit(Path(item), f"{prefix}{item.name}/", (*above, real))
            else:
                (tree.images if is_image(item.path) else tree.others).append(prefix + item.name)
        check_rows(len(tree.images), root)

    try:
        visit(tree.root, "", ())
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise UserError(f"The link {error.filename} makes a loop. Remove the link.") from None
        raise UserError(f"Cannot list the folder {error.filename}: {error.strerror}.") from None
    if odd := [ascii(path) for path in tree.images if not path.isascii() and re.search("[\ud800-\udfff]", path)]:
        raise UserError(f"These names are not valid text: {listing(odd)}. Rename the files.")
    return tree
