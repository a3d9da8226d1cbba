"""What kind of thing the labels are, and the reading of those that are no classes."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from foldwise.arrays import Floats, Labels, Texts
from foldwise.data.findings import Finding, finding
from foldwise.data.limits import MAX_CLASSES
from foldwise.data.numbers import as_numbers
from foldwise.data.table import LABEL, Table, objects
from foldwise.errors import UserError, listing
from foldwise.settings import DataOptions, SearchOptions
from foldwise.stats.folds import UNKNOWN
from foldwise.targets import Target, target_of
from foldwise.targets.metrics import OF_MEASUREMENTS
from foldwise.text import column_key, is_gap, natural, number, spellings, value_key

_MANY = 12
"""A column of numbers with more values than this may be a measurement."""
_MAX_DECIMAL_CLASSES = 6
_ENOUGH = 5
"""The images that a class needs with the usual folds."""
_NONE = {"nofinding", "nofindings", "none", "nothing"}


def infer_task(table: Table, options: DataOptions) -> str:
    """From the development labels. Whole numbers that could be the codes of classes or a count are left to the user."""
    if options.task or "findings" in table.roles:
        return options.task or "multilabel"
    column = table.columns[LABEL]
    if options.positive or column.origin == "folder":
        return "classes"
    texts = column.values[~table.is_test]
    if lists_findings(texts):
        return "multilabel"
    texts = texts[[not is_gap(text) for text in texts]]
    if isinstance(options, SearchOptions) and options.metric in OF_MEASUREMENTS:
        return "regression"
    if not options.classes and len(set(texts)) <= _MANY and _has_fractional_values(set(texts)):
        raise UserError(
            f"{column.name!r} holds {len(set(texts))} different decimal numbers, which could be a measurement of a few "
            "patients or the codes of classes. Say which with --task regression, ordinal or classes."
        )
    if options.classes or len(set(texts)) <= _MANY:
        return "classes"
    numbers = as_numbers(texts, column.name)
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) <= _MANY or np.isnan(numbers).mean() > 0.1:
        return "classes"
    is_coded = values[0] in (0, 1) and (np.diff(values) == 1).all()
    if counts.min() >= _ENOUGH and not (values % 1).any() and (is_coded or len(values) <= 2 * _MANY):
        return "classes"
    if (values % 1).any() or np.median(counts) < _ENOUGH / 2 or (counts.min() < _ENOUGH and not is_coded):
        return "regression"
    raise UserError(
        f"{column.name!r} holds {len(values):,} different whole numbers, which could be a measurement, grades or the "
        "codes of classes. Say which with --task regression, ordinal or classes."
    )


def _has_fractional_values(distinct_texts: set[str]) -> bool:
    """Whether these are numbers, too many and too finely spaced for grades, which come in whole or half steps."""
    numbers = [number(text) for text in distinct_texts]
    return (
        None not in numbers and len(numbers) > _MAX_DECIMAL_CLASSES and any(value and value % 0.5 for value in numbers)
    )


def lists_findings(texts: Texts) -> bool:
    """Whether cells such as `a|b` are lists, and not names with a bar in them: their pieces also stand alone."""
    distinct = set(texts)
    pieces = [[value_key(piece) for piece in text.split("|")] for text in distinct if "|" in text]
    return (
        any(not set(map(value_key, distinct)).isdisjoint(own) for own in pieces[:100]) or len(set(map(len, pieces))) > 1
    )


def measurements(table: Table, model: Target | None) -> tuple[Target, Floats, list[Finding]]:
    column = table.columns[LABEL]
    numbers = as_numbers(column.values, column.name)
    if (odd := np.isnan(numbers)).any():
        raise UserError(f"{table.lacking(LABEL, odd)}, where a number is needed. Fill it in, or remove those rows.")
    own = numbers[~table.is_test]
    if model is None and not np.ptp(own):
        raise UserError(f"{column.name!r} is {own[0]:g} for every development image. Is it the right --label?")
    note = finding("note", "task", f"{column.name!r} was taken as a measurement.", "--task chooses otherwise.")
    return model or target_of([column.name], "regression"), numbers, [note] * (model is None)


def several_labels(table: Table, options: DataOptions, model: Target | None) -> tuple[Target, Labels, list[Finding]]:
    """Labels from several columns are written as the target decodes them. Those in one cell are brought to that."""
    texts, notes = table.columns[LABEL].values, list[Finding]()
    if "findings" in table.roles:
        names, listed = table.roles["findings"].split("|"), [text.split("|") for text in texts]
    else:
        listed, notes = _listed(texts, options.classes)
        seen = (piece for own in (listed if model else objects(listed)[~table.is_test]) for piece in own)
        names = sorted(set(spellings(seen).values()) - {"?"}, key=natural)
    target = model or target_of(names, "multilabel")
    if not 0 < len(target.classes) <= MAX_CLASSES:
        raise UserError(f"The labels name {len(names):,} findings, and 1 to {MAX_CLASSES:,} are allowed.")
    spelled = {f"{mark}{value_key(name)}": f"{mark}{name}" for mark in ("?", "") for name in target.classes}
    spelled["?"] = "|".join(f"?{name}" for name in target.classes)
    if strange := sorted(
        {piece for own in [names, *listed] for piece in own if piece and value_key(piece) not in spelled}
    ):
        raise UserError(
            f"The {'data' if model else 'test set'} has labels that the {'model' if model else 'development data'} "
            f"lacks: {listing(strange)}. The known labels are {listing(target.classes, 30)}. Use those names."
        )
    labels = target.encode(objects("|".join(spelled[value_key(piece)] for piece in own if piece) for own in listed))
    if "findings" in table.roles:  # A column that the data lacks says nothing.
        labels[:, [value_key(name) not in map(value_key, names) for name in target.classes]] = UNKNOWN
    unknown = Counter(dict(zip(target.classes, (labels == UNKNOWN).sum(axis=0).tolist(), strict=True)))
    if gaps := [f"{name} ({count:,})" for name, count in (+unknown).items()]:
        notes.append(
            finding("note", "unknown-labels", f"Unknown, and left out of the loss and the scores: {listing(gaps)}.")
        )
    return target, labels, notes


def _listed(texts: Texts, numbered: Sequence[str]) -> tuple[list[list[str]], list[Finding]]:
    """The findings in each cell, and `?` where it says nothing. A bar parts them, or else a semicolon or a comma."""
    joint = next((mark for mark in "|;," if any(mark in text for text in texts)), "|")
    says_none = any(column_key(text) in _NONE for text in set(texts))
    names = {str(number): name for number, name in enumerate(numbered)}

    def pieces(text: str) -> list[str]:
        if column_key(text) in _NONE or text == "[]" or (not text and not says_none):
            return []
        found = (re.sub(r"^[\s\[{'\"]+|[\s\]}'\"]+$", "", piece) for piece in text.split(joint))
        return ["?"] if is_gap(text) else [names.get(piece, piece) for piece in found if piece]

    text = "Each cell lists a case's findings"
    text += (", and an empty one is unknown." if says_none else ", and an empty one has none.") if "" in texts else "."
    note = finding("note", "task", text, "--task classes takes each combination as a class.")
    return list(map(pieces, texts)), [note]
