"""A sheet with a row for each image, several rows that agree, or a row for each case with its views."""

import filecmp
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path

from foldwise.data.findings import Finding, finding
from foldwise.data.layouts.rows import is_tabular, read_rows
from foldwise.data.matching import Index, NoImagesNamed, id_column, is_absolute
from foldwise.data.sheets import Row, Sheet, is_workbook, read_sheet
from foldwise.data.sources import Source
from foldwise.data.suffixes import VIDEO_SUFFIXES
from foldwise.data.table import CASE, Column, Entry, Table, objects
from foldwise.data.walk import Tree, is_image, walk
from foldwise.errors import UserError, counted, listing
from foldwise.settings import DataOptions
from foldwise.text import fold, is_empty, is_gap, number

Find = Callable[[str], Sequence[str]]


class _Finder:
    """What a cell names under a folder: paths relative to that folder, or an absolute one."""

    def __init__(self, images: Path | None, beside: Path, tree: Tree | None = None) -> None:
        self.tree, self.given = tree or walk(images or beside), images is not None
        self.place = f"under {images or beside}"
        self._index, self._bases = Index(self.tree.images), dict.fromkeys([self.tree.root, beside.resolve()])
        self.files: Find = cache(self._files)

    def _files(self, cell: str) -> Sequence[str]:
        """A path that exists as written wins over a search."""
        root = self.tree.root
        found = [self.tree.images[position] for position in self._index.find(cell)]
        found = [path for path in found if not path.lower().endswith(VIDEO_SUFFIXES)] or found  # a clip and its frame
        written = cell.replace("\\", "/")
        if "/" not in written or found == [written]:
            return found
        for base in [] if self.given and found and is_absolute(cell) else self._bases:
            if _is_image_file(base / written):
                path = (base / written).parent.resolve() / Path(written).name
                return [(path.relative_to(root) if path.is_relative_to(root) else path).as_posix()]
        return found

    @cached_property
    def within(self) -> dict[str, list[str]]:
        """The images in and below each folder."""
        within = defaultdict(list)
        for path in self.tree.images:
            steps = path.split("/")
            for depth in range(1, len(steps)):
                within["/".join(steps[:depth])].append(path)
        return within

    @cached_property
    def folders(self) -> Find:
        names = list(self.within)
        index = Index(names)
        return cache(lambda cell: [names[position] for position in index.find(cell)])


def read_listed(file: Path, options: DataOptions) -> Table:
    finder = _Finder(options.images, file.parent)
    sheet = read_sheet(file, options.encoding, finder.files)
    return _listed(sheet, finder, options, "The first table in a workbook" if is_workbook(file) else "A table")


def read_frame(sheet: Sheet, options: DataOptions) -> Table:
    """Without --images nothing is searched: the images are the files that its cells name as they stand."""
    tree = None
    if not options.images:
        cells = {cell for row in sheet.rows for cell in row.cells.values() if number(cell) is None}
        files = sorted({Path(cell).parent.resolve() / Path(cell).name for cell in cells if _is_image_file(Path(cell))})
        root = Path(os.path.commonpath([file.parent for file in files] or [Path.cwd()]))
        tree = Tree(root, [file.relative_to(root).as_posix() for file in files])
    return _listed(sheet, _Finder(options.images, Path.cwd(), tree), options, "A DataFrame")


def _listed(sheet: Sheet, finder: _Finder, options: DataOptions, kind: str) -> Table:
    try:
        keys, find = _id_columns(sheet, finder, options)
    except NoImagesNamed as error:
        if is_tabular(sheet, options):
            return read_rows(sheet, options, encoding_findings(sheet, "The table"))
        raise NoImagesNamed(f"{error} Say where the images are with --images, and the column with --id.") from None
    named = listing(repr(sheet.columns[key]) for key in keys)
    if empty := [
        row.place for row in sheet.rows if all(is_empty(row.cells[key]) and not find(row.cells[key]) for key in keys)
    ]:
        raise UserError(f"{named} is empty in {listing(empty, 20)}. Fill it in, or remove those rows.")

    said: dict[str, list[tuple[str, Row]]] = {}
    missing, lacking = dict[str, str](), set[tuple[str, str]]()
    for row in sheet.rows:
        present = [key for key in keys if find(row.cells[key])]
        missing |= {} if present else {_case_name(row, keys): "no such file"}
        lacking |= {(_case_name(row, keys), key) for key in keys if present and key not in present}
        for key in present:
            name = row.cells[key]
            path = _only(find(name), finder.tree.root, f"{name!r} in {row.place}")
            _, first = (said.setdefault(path, []) or [(key, row)])[0]
            if fold(_case_name(first, keys)) != fold(_case_name(row, keys)):
                raise UserError(
                    f"{_case_name(first, keys)!r} in {first.place} and {_case_name(row, keys)!r} in {row.place} both "
                    f"lead to the file {path}. Name each image in one way, by its path under the image folder."
                )
            said[path].append((key, row))

    entries, cases = [], []
    for place, ((key, first), *_) in said.items():
        rows = tuple(row for _, row in said[place])
        for path in [place] if find is finder.files else finder.within[place]:
            entries.append(
                Entry(first.cells[key] if path == place else path, Source(finder.tree.full(path)), path, rows)
            )
            cases.append(_case_name(first, keys))
    used = {entry.path for entry in entries}
    if len(used) < len(entries):
        raise UserError(f"{named} names folders that lie within each other. Give each case a folder of its own.")
    what = "images" if find is finder.files else "folders of images"
    table = Table.of(
        f"{kind}, with {counted(len(sheet.rows), 'row')}; "
        + (f"its columns {named} name the {what}." if keys[1:] else f"its column {named} names the {what}."),
        entries,
        sheet.columns,
        roles={"id": keys[0]} | {f"id {key}": key for key in keys[1:]},
        findings=encoding_findings(sheet, "The table"),
        bad=missing,
        unnamed={path: finder.tree.full(path) for path in finder.tree.images if path not in used},
    )
    if keys[1:] or find is not finder.files:
        table = table.with_columns({CASE: Column("case", "row", objects(cases))})
    if repeated := sum(len(rows) > 1 for rows in said.values()):
        table = table.noting("note", "merged", f"Rows that agree were merged for {counted(repeated, 'image')}.")
    if lacking:
        counts = Counter(key for _, key in lacking)
        views = listing(f"{sheet.columns[key]} ({counts[key]:,})" for key in keys if counts[key])
        text = f"{counted(len({name for name, _ in lacking}), 'case was', 'cases were')} kept without a view: {views}."
        table = table.noting("note", "missing-views", text, ids=sorted({name for name, _ in lacking}))
    return table


def _id_columns(sheet: Sheet, finder: _Finder, options: DataOptions) -> tuple[list[str], Find]:
    """The columns that name files or, if --id does that, folders. Any column of classes may be named like folders."""

    def naming(find: Find) -> list[str]:
        return list(dict.fromkeys(id_column(sheet, given, find, finder.place) for given in options.id or [None]))

    try:
        return naming(finder.files), finder.files
    except NoImagesNamed:
        if not options.id:
            raise
        return naming(finder.folders), finder.folders


def _case_name(row: Row, keys: Sequence[str]) -> str:
    return "|".join(row.cells[key] for key in keys if len(keys) == 1 or not is_gap(row.cells[key]))


def encoding_findings(sheet: Sheet, subject: str) -> tuple[Finding, ...]:
    advice = "If accents look wrong, name its --encoding."
    found = finding("note", "encoding", f"{subject} was read as {sheet.encoding} text.", advice)
    return () if sheet.encoding == "UTF-8" else (found,)


def _is_image_file(path: Path) -> bool:
    try:
        return path.is_file() and is_image(str(path))
    except (OSError, ValueError):  # Free text can be too long for a file name.
        return False


def _only(paths: Sequence[str], root: Path, cell: str) -> str:
    """The one file that is meant. Downloads sometimes hold the same file in two folders."""
    if all(filecmp.cmp(root / paths[0], root / other, shallow=False) for other in paths[1:]):
        return paths[0]
    raise UserError(f"{cell} fits different files: {listing(paths)}. Write its path, or narrow down with --images.")
