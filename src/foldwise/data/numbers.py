"""A column of text as numbers, with whichever decimal mark it uses."""

import re
from collections.abc import Iterable

import numpy as np

from foldwise.arrays import Floats, Texts
from foldwise.errors import UserError

_EXPONENT = r"([eE][-+]?[0-9]{1,2})?"
_FORMS = {
    mark: re.compile(
        rf"[-+]?(([0-9]{{1,30}}|[1-9][0-9]{{0,2}}([{other} '’][0-9]{{3}})+)(\{mark}[0-9]*)?|\{mark}[0-9]+){_EXPONENT}"  # noqa: RUF001
    )
    for mark, other in ((".", ","), (",", "."))
}


def as_numbers(texts: Texts, name: str) -> Floats:
    """NaN for what is no number. A cell such as 1,250 is read as the column's other cells show it to be meant."""
    cells = {text: _plain(text) for text in set(texts)}
    points, commas = ({text: read_number(cell, mark) for text, cell in cells.items()} for mark in _FORMS)
    only_point, only_comma = (
        _shown(one.values(), other.values()) for one, other in ((points, commas), (commas, points))
    )
    doubtful = sorted(text for text in cells if "," in text and not np.isnan(points[text] + commas[text]))
    if doubtful and only_point == only_comma:
        raise UserError(
            f"In {name!r}, {doubtful[0]!r} may have a decimal comma or a thousands mark. Write the numbers without "
            "thousands marks, and with a decimal point."
        )
    first, second = (commas, points) if only_comma and not only_point else (points, commas)
    return np.array([second[text] if np.isnan(first[text]) else first[text] for text in texts], np.float64)


def _plain(text: str) -> str:
    """DICOM writes an age as 045Y, and East Asian keyboards give wide digits."""
    return re.sub(
        r"^([0-9]{3})Y$",
        r"\1",
        " ".join(
            re.sub(r"[\uff0b-\uff19]", lambda wide: chr(ord(wide[0]) - 0xFEE0), text)
            .replace("\N{MINUS SIGN}", "-")
            .split()
        ),
    )


def read_number(cell: str, mark: str) -> float:
    """With this decimal mark, and any other between thousands. NaN for what is no number."""
    if not _FORMS[mark].fullmatch(cell):
        return np.nan
    return float(re.sub(rf"[^-+0-9eE{mark}]", "", cell).replace(mark, "."))


def _shown(own: Iterable[float], other: Iterable[float]) -> bool:
    """Whether some cell is a number in one way alone."""
    return any(np.isnan(theirs) and not np.isnan(ours) for ours, theirs in zip(own, other, strict=True))
