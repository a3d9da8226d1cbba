"""The step that sets aside masks and annotations which lie beside their images.

A mask has a partner, a picture whose name has the same numbers, and a word in its path that the partner lacks. A word
marks masks if most files that it sets apart in this way are a few flat tones, or if it plainly says so.
"""

import re
from collections import Counter, defaultdict

import numpy as np

from foldwise.arrays import Bools
from foldwise.data.layouts.folders import FOLDER
from foldwise.data.matching import SAYS_MASK
from foldwise.data.table import Table
from foldwise.data.walk import stem
from foldwise.text import words

_MOSTLY = 0.8
_PARTNERS = 8


def without_masks(table: Table) -> Table:
    """A sheet's images are what it says they are."""
    plain = table.facts["plain"]
    if table.layout != FOLDER:
        return table
    if not plain.any() and not SAYS_MASK.search("\n".join(table.paths).casefold()):
        return table
    marks = [{*words(stem(path)), path.rpartition(".")[2].casefold()} for path in table.paths]
    says_so = np.array([any(map(SAYS_MASK.fullmatch, own)) for own in marks])
    uses = Counter(word for own in marks for word in own)
    cores = [_core(path, uses) for path in table.paths]
    pictures = defaultdict(list)
    for row in np.flatnonzero(~plain & ~says_so).tolist():
        pictures[cores[row]].append(row)

    def apart(row: int) -> set[str]:
        """The words that set a file apart from its likeliest partner. A second mask has a number more."""
        partners = (pictures.get(cores[row]) or pictures.get(cores[row][:-1], []))[:_PARTNERS]
        return min((marks[row] - marks[other] for other in partners), key=len, default=set())

    own_marks = {row: apart(row) for row in np.flatnonzero(plain | says_so).tolist()}
    partnered = Counter(word for own in own_marks.values() for word in own)
    # Blank pictures in a class of their own also have namesakes in other classes. Most masks show something.
    drawn = {word for row, own in own_marks.items() if np.ptp(table.facts["print"]["grey"][row]) for word in own}
    markers = {word for word in partnered if partnered[word] >= _MOSTLY * uses[word] and word in drawn}
    markers |= {word for word in partnered if SAYS_MASK.fullmatch(word) and partnered[word] >= uses[word] / 2}
    masks = np.array([row in own_marks and bool(own & markers) for row, own in enumerate(marks)])
    if not masks.any() or _is_a_class(table, masks):
        return table
    return table.leaving_out(
        masks, "masks", "as masks or annotations of other images", "To use them, list them in a table."
    )


def _core(path: str, uses: Counter[str]) -> tuple[str, ...]:
    """What tells a picture from others: its name's numbers, or else its rare words, or else its folders' numbers."""
    name = stem(path).rpartition("/")[2]
    found = re.findall(r"\d+", name) or [word for word in words(name) if uses[word] <= 4] or re.findall(r"\d+", path)
    return tuple(part.lstrip("0") for part in found)


def _is_a_class(table: Table, masks: Bools) -> bool:
    """Whether the supposed masks fill one of only two folders, as in `with_mask/1.jpg` and `without/1.jpg`."""
    folders = np.array([path.rpartition("/")[0] for path in table.paths], object)
    own, others = set(folders[masks]), set(folders[~masks])
    return len(own | others) == 2 and not own & others and table.facts["plain"][masks].mean() < 0.5
