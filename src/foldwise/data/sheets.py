"""CSV, TSV and xlsx files, as spreadsheets save them, to rows of text."""

import csv
import io
import math
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from foldwise.data.limits import check_rows
from foldwise.data.sources import check_zip
from foldwise.errors import UserError, listing
from foldwise.files import unguard
from foldwise.text import column_key

SHEET_SUFFIXES = (".csv", ".tsv", ".txt", ".tab", ".xlsx", ".xlsm")
_HEAD = 200  # The separator and the header are found in this many rows.
_ENCODINGS = {
    "utf_8": "UTF-8",
    "utf_16": "UTF-16",
    "utf_16_le": "UTF-16",
    "utf_16_be": "UTF-16",
    "cp1252": "Windows-1252",
}

Line = tuple[int, list[str]]


class Row(NamedTuple):
    cells: dict[str, str]
    """By `column_key`."""
    place: str
    """How a message names the row."""


@dataclass(frozen=True)
class Sheet:
    name: str
    columns: dict[str, str]
    """Each header as it was written, by `column_key`. A column without one is called by its number."""
    rows: list[Row]
    encoding: str
    unnamed: frozenset[str]
    """The keys of the columns without a header."""


def is_workbook(path: Path) -> bool:
    return path.suffix.lower() in (".xlsx", ".xlsm")


def read_sheet(path: Path, encoding: str | None = None, is_image: Callable[[str], object] = lambda _: False) -> Sheet:
    """Every cell is stripped text, and rows are numbered as a spreadsheet shows them.

    `is_image` tells a cell that names an image. A row with such a cell is no header, so a sheet may do without one.
    """
    try:
        text, encoding = ("", "UTF-8") if is_workbook(path) else _decode(path, encoding)
        lines = _workbook(path) if is_workbook(path) else _filled(_records(text, path), path)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from None
    start = _header_position(lines, is_image)
    if all(cells == lines[start][1] for _, cells in lines[start:]):
        raise UserError(f"{path.name} needs a header row, and rows below it.")
    (top, header), body = lines[start], lines[start + 1 :]
    if _is_data(header, body[0][1], is_image):
        header, body = [""] * max(len(cells) for _, cells in lines[start:]), lines[start:]
    body = [(number, cells) for number, cells in body if cells != header]  # Sheets that were pasted together repeat it.
    used = {place for _, cells in body for place, cell in enumerate(cells) if cell}
    names = {
        place: name if column_key(name) else f"column {place + 1}"
        for place, name in enumerate(header)
        if name or place in used
    }
    keys = {place: column_key(name) for place, name in names.items()}
    uses = Counter(keys.values())
    if twice := [names[place] for place, key in keys.items() if uses[key] > 1]:
        raise UserError(f"Columns of {path.name} share a name: {listing(twice)}. Give each its own header.")
    rows = []
    for number, cells in body:
        if any(cells[len(header) :]):
            raise UserError(
                f"Row {number} of {path.name} has more cells than its header in row {top}. "
                "Name every column, and put quotes around text that holds the separator."
            )
        padded = cells + [""] * (len(header) - len(cells))
        rows.append(Row({key: padded[place] for place, key in keys.items()}, f"row {number} of {path.name}"))
    unnamed = frozenset(key for place, key in keys.items() if names[place] != header[place])
    return Sheet(path.name, {key: names[place] for place, key in keys.items()}, rows, encoding, unnamed)


def _filled(records: Iterable[list[str]], path: Path) -> list[Line]:
    lines: list[Line] = []
    for number, record in enumerate(records, 1):
        cells = [unguard(cell.strip().strip("\ufeff")) for cell in record]
        if any(cells):
            check_rows(len(lines), path.name)
            lines.append((number, cells))
    return lines


def _is_data(cells: list[str], below: list[str], is_image: Callable[[str], object]) -> bool:
    """Whether a row names an image where the row below does. Headers that count 0, 1, 2 are those of a data frame."""
    counts_columns = [cell for cell in cells if cell] == [str(place) for place in range(sum(map(bool, cells)))]
    return not counts_columns and any(
        is_image(cell) and is_image(next_) for cell, next_ in zip(cells, below, strict=False)
    )


def _header_position(lines: list[Line], is_image: Callable[[str], object]) -> int:
    """The first row that fills the columns in common use, which a title does not. An index column may be unnamed.

    Where that row names an image, the header is the row above it, with blank cells, or else there is none.
    """
    head = [{place for place, cell in enumerate(cells) if cell} for _, cells in lines[:_HEAD]]
    uses = Counter(place for filled in head for place in filled)
    common = sorted(place for place, count in uses.items() if count > len(head) / 3)
    start = next((row for row, filled in enumerate(head) if filled.issuperset(common[1:] or common)), 0)
    while 0 < start < len(lines) - 1 and _is_data(lines[start][1], lines[start + 1][1], is_image):
        if len(head[start - 1]) < 2 and not any(map(is_image, lines[start - 1][1])):
            break  # A title.
        start -= 1
    return start


def _decode(path: Path, encoding: str | None) -> tuple[str, str]:
    """The text and the name of its encoding."""
    content = path.read_bytes()
    if encoding:
        try:
            return content.decode(encoding).removeprefix("\ufeff"), encoding
        except UnicodeError as error:
            raise UserError(f"{path.name} is not {encoding} text ({error}). Give another --encoding.") from None
    from charset_normalizer import from_bytes

    # No text is too odd to be a table. Nearly any bytes are also Windows-1252, so that reading ranks last.
    readings = from_bytes(content, cp_isolation=list(_ENCODINGS), threshold=math.inf, preemptive_behaviour=False)
    found = min(readings, key=lambda one: ("\0" in str(one), one.encoding != "utf_8"), default=None)
    if found is None or "\0" in str(found):
        raise UserError(
            f"{path.name} is not UTF-8, UTF-16 or Windows-1252 text. Name its --encoding, or save it as 'CSV UTF-8'."
        )
    return str(found), _ENCODINGS[found.encoding]


def _records(text: str, path: Path) -> Iterator[list[str]]:
    number = 0
    try:
        head = list(islice(io.StringIO(text, newline=""), _HEAD))
        separator = max(",;\t|", key=lambda candidate: _regularity(head, candidate))
        # Spaces separate only where nothing else does, and not in a list of file names that have a space in them.
        if _regularity(head, separator)[0] < _regularity(head, " ")[0] / 2 and not _is_list(head):
            separator = " "
        lines = io.StringIO(text, newline="")
        for record in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True):
            number += 1
            yield record
    except csv.Error as error:
        raise UserError(f"Row {number + 1} of {path.name} is not valid CSV ({error}). Check its quotes.") from None


def _regularity(head: list[str], separator: str) -> tuple[int, int]:
    """How many lines this separator cuts into rows with the same number of cells, and that number."""
    reader, lines = csv.reader(head, delimiter=separator, skipinitialspace=separator == " "), Counter[int]()
    for record in reader:
        lines[len(record)] += reader.line_num - lines.total()
    return max(((count, width) for width, count in lines.items() if width > 1), default=(0, 0))


def _is_list(head: list[str]) -> bool:
    """Whether the lines are one column: its header is one word, or each line ends in its only file suffix."""
    lines = [line.strip() for line in head if line.strip()]
    return " " not in lines[0] or all(re.fullmatch(r"[^.]*\.[A-Za-z]\w{1,4}", line) for line in lines[1:])


def _workbook(path: Path) -> list[Line]:
    """The first visible sheet that has a table. A cover sheet has no two rows with several cells."""
    import openpyxl

    with path.open("rb") as file:
        try:
            check_zip(zipfile.ZipFile(file))
            with (
                warnings.catch_warnings(action="ignore"),
                closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
            ):
                sheets = []
                for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                    sheet.reset_dimensions()
                    sheets.append(_filled((list(map(_shown, row)) for row in sheet.iter_rows()), path))
                    if sum(sum(map(bool, cells)) > 1 for _, cells in sheets[-1]) > 1:
                        return sheets[-1]
                return max(sheets, key=len)
        except Exception as error:  # openpyxl lets the errors of zipfile and of its XML parser through.
            raise UserError(f"Cannot read {path.name} as a workbook ({error}). Save it again as xlsx or CSV.") from None


def _shown(cell: Any) -> str:
    """A cell as the spreadsheet shows it: 7 in the format 000 is 007."""
    if type(cell.value) in (int, float) and cell.value == int(cell.value):
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0
        return str(int(cell.value)).zfill(digits)
    return "" if cell.value is None else str(cell.value)
