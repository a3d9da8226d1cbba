"""The step that turns the parts of file names into columns, as `--pattern` names them."""

import re

from foldwise.data.table import Column, Table, objects
from foldwise.data.walk import stem
from foldwise.errors import UserError, listing
from foldwise.text import column_key

_PIECES = re.compile(r"(\{[^{}]*\}|\*\*/?|\*|\?)")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*?", "?": "[^/]"}
_MOST_PIECES = 12


def apply_pattern(table: Table, pattern: str | None, *, required: bool = True) -> Table:
    """An image that does not fit is bad. Unless the pattern is `required`, it may fit no image at all."""
    if not pattern:
        return table
    names, rule = _compile(pattern.replace("\\", "/"))
    matches = [rule.fullmatch(stem(path)) or rule.fullmatch(path) for path in table.paths]
    if not any(matches):
        if required and len(table):
            raise UserError(f"--pattern {pattern!r} fits none of the images, such as {listing(table.paths[:3])}.")
        return table
    if taken := [name for name in names if column_key(name) in table.columns]:
        raise UserError(f"--pattern names {listing(taken)}, and the data has such a column. Choose another name.")
    columns = {
        column_key(name): Column(name, "pattern", objects(match[at].strip() if match else "" for match in matches))
        for at, name in enumerate(names, 1)
    }
    misfits = {row: "its name does not fit --pattern" for row, match in enumerate(matches) if not match}
    return table.with_columns(columns).rejecting(misfits)


def _compile(pattern: str) -> tuple[list[str], re.Pattern[str]]:
    """The parts' names, and a rule that matches the end of a path."""
    pieces = _PIECES.split(pattern)
    names = [piece[1:-1].strip() for piece in pieces[1::2] if piece not in _WILDCARDS]
    keys = set(map(column_key, names))
    if not names or "" in keys or len(keys) < len(names) or re.search("[{}]", "".join(pieces[::2])):
        raise UserError(
            f"--pattern {pattern!r} needs a different name in each pair of braces: '{{patient}}_{{eye}}_*'."
        )
    if len(pieces) // 2 > _MOST_PIECES:
        raise UserError(f"--pattern has more than the limit of {_MOST_PIECES} parts and wildcards.")
    parts = (_WILDCARDS.get(piece, "([^/]+?)") if at % 2 else re.escape(piece) for at, piece in enumerate(pieces))
    return names, re.compile("(?:.*/)?" + "".join(parts), re.IGNORECASE | re.DOTALL)
