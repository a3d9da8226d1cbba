"""Which image a sheet's cell refers to, and which column holds such cells."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence

from foldwise.data.sheets import Row, Sheet
from foldwise.data.suffixes import IMAGE_SUFFIXES
from foldwise.data.walk import stem
from foldwise.errors import UserError, listing
from foldwise.text import column_key, fold, words

SAYS_MASK = re.compile(r"masks?|annotations?|annotated|overlays?|segmentations?|superpixels|groundtruths?")


class NoImagesNamed(UserError):
    """No column of a table names any of the images."""


def is_absolute(cell: str) -> bool:
    return re.match(r"[/\\]|[A-Za-z]:[/\\]", cell) is not None


def _steps(path: str) -> list[str]:
    return [step for step in path.replace("\\", "/").split("/") if step not in ("", ".")]


class Index:
    """Finds relative paths by their path, name or stem, in any letter case and with either kind of slash."""

    def __init__(self, paths: Sequence[str]) -> None:
        self._paths = paths
        self._whole: dict[str, list[int]] = defaultdict(list)
        self._endings: dict[str, list[int]] = defaultdict(list)
        for position, path in enumerate(paths):
            full = fold(path)
            for form in dict.fromkeys((full, stem(full))):
                self._whole[form].append(position)
                steps = form.split("/")
                for start in range(1, len(steps)):
                    self._endings["/".join(steps[start:])].append(position)

    def find(self, cell: str) -> Sequence[int]:
        """The positions of the paths that fit best. More than one means that the cell is ambiguous."""
        if len(found := self._whole.get(plain := fold(cell)) or self._endings.get(plain, [])) == 1:
            return found
        steps = _steps(plain)
        tails = ["/".join(steps[start:]) for start in range(len(steps))]
        # A path may start above the folder that was searched, and an absolute one may come from another machine.
        places = [(self._whole, tail) for tail in tails]
        places[1:1] = [(self._endings, tail) for tail in tails[:1]]
        if is_absolute(cell):
            places += [(self._endings, tail) for tail in tails[1:]]
        found = next((index[tail] for index, tail in places if tail in index), [])
        if 1 < len(found) <= 8:
            name = _steps(cell)[-1]
            return [at for at in found if self._paths[at].rpartition("/")[2].startswith(name)] or found
        return found


def id_column(sheet: Sheet, given: str | None, find: Callable[[str], Sequence[object]], where: str) -> str:
    """The key of the column that names the images."""
    if given and column_key(given) not in sheet.columns:
        raise UserError(f"--id {given}: {sheet.name} has only the columns {listing(sheet.columns.values(), 30)}.")
    cells = {
        key: {row.cells[key] for row in sheet.rows} for key in ([column_key(given)] if given else sorted(sheet.columns))
    }
    hits = {key: sum(bool(find(cell)) for cell in own) for key, own in cells.items()}
    if not any(hits.values()):
        examples = (f"{sheet.columns[key]} = {sheet.rows[0].cells[key]!r}" for key in cells)
        raise NoImagesNamed(f"Nothing in {sheet.name} names an image {where}. Its first row has {listing(examples)}.")
    fitting = [key for key in cells if hits[key] > max(hits.values()) / 2]
    # An index that a data frame left, and a column of masks, yield to any other column.
    lesser = {
        key for key in fitting if (key in sheet.unnamed and _are_numbers(cells[key])) or names_masks(sheet.columns[key])
    }
    best, *rivals = [key for key in fitting if key not in lesser] or fitting
    if any(find(row.cells[key]) != find(row.cells[best]) for key in rivals for row in sheet.rows):
        names = listing(sheet.columns[key] for key in (best, *rivals))
        raise UserError(f"Several columns of {sheet.name} name images: {names}. Choose one with --id.")
    if _are_numbers(cells[best]):
        for key in sorted(cells.keys() - {*fitting}):
            if (row := _disagreeing(sheet, best, key)) and not names_masks(sheet.columns[key]):
                raise UserError(
                    f"The numbers in {sheet.columns[best]!r} match the images' names, but may only count the rows: "
                    f"in {row.place} it is {row.cells[best]}, and {sheet.columns[key]!r} is {row.cells[key]!r}. "
                    "Choose with --id, and if that is the second column, make its names those of the files."
                )
    return best


def names_masks(header: str) -> bool:
    return any(map(SAYS_MASK.fullmatch, words(header)))


def _are_numbers(cells: set[str]) -> bool:
    return all(cell.isdecimal() for cell in cells if cell)


def _disagreeing(sheet: Sheet, numbers: str, key: str) -> Row | None:
    """If a column looks like file names, and many do not end in their row's number, the first such row."""
    names = [re.split(r"[?#]", row.cells[key].lower())[0] for row in sheet.rows]
    paths = len(set(names)) > len(names) / 2 and sum(
        bool(re.search(r"[^\W\d].*[/\\].*[/\\]|^[/\\]", name)) for name in names
    )
    if max(sum(name.endswith(IMAGE_SUFFIXES) for name in names), paths) <= len(names) / 2:
        return None
    last_numbers = (re.findall(r"\d+", stem(_steps(name)[-1] if _steps(name) else ""))[-1:] for name in names)
    rows = [
        row
        for row, last in zip(sheet.rows, last_numbers, strict=True)
        if [n.lstrip("0") for n in last] != [row.cells[numbers].lstrip("0")]
    ]
    return rows[0] if len(rows) > len(names) / 10 else None
