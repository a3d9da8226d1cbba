"""The step that finds each image's label, as it is written."""

import numpy as np

from foldwise.arrays import Texts
from foldwise.data.grouping.ids import kind_of
from foldwise.data.table import LABEL, Column, Table, objects
from foldwise.data.tasks import lists_findings
from foldwise.data.variables import covariate_keys
from foldwise.errors import UserError, listing
from foldwise.settings import DataOptions
from foldwise.stats.folds import UNKNOWN
from foldwise.targets import target_of
from foldwise.targets.polarity import positive_of
from foldwise.text import is_empty, is_gap, spellings, value_key

_LABEL_NAMES = {"label", "labels", "class", "classname", "target", "diagnosis", "dx", "category", "outcome"}
_TICKS = {"1": 1, "true": 1, "x": 1, "yes": 1, "0": 0, "false": 0, "no": 0, "": 0}
_UNCERTAIN = "-1"
"""As CheXpert writes it."""


def add_labels(table: Table, options: DataOptions) -> Table:
    """Numbers are replaced by the names from --classes."""
    if keys := _finding_columns(table, options):
        return _with_findings(table, keys)
    if not options.label and "label" not in table.roles and (hot := _one_hot(table, options)):
        names = objects(table.columns[key].name for key in hot)
        labels = names[np.argmax([_ticks(table.agreed(key)) for key in hot], axis=0)]
        table = table.noting(
            "note", "label", f"The classes are the columns {listing(map(repr, names))}, of which each row marks one."
        )
        return table.with_columns({LABEL: Column("label", "table", labels)}).with_roles(
            **{f"label {key}": key for key in hot}
        )
    key = _label_column(table, options)
    column, labels = table.columns[key], table.agreed(key)
    if not options.label and "label" not in table.roles:
        table = table.noting("note", "label", f"The classes come from {column.title}.")
    table = table.with_roles(label=key)
    if options.task != "multilabel" and (options.task or options.positive or not lists_findings(labels)):
        if (empty := np.array([is_empty(label) for label in labels], bool)).any():
            raise UserError(f"{table.lacking(key, empty)}. Fill it in, remove those images, or give another --label.")
        labels = _named(labels, options.classes) if options.classes else labels
    return table.with_columns({LABEL: Column(column.name, column.origin, labels)})


def _finding_columns(table: Table, options: DataOptions) -> list[str]:
    """The columns of which each holds one of several labels."""
    if options.label:
        keys = list(dict.fromkeys(table.required(name, "--label") for name in options.label))
        return keys if keys[1:] or (options.task == "multilabel" and _are_ticks(table.columns[keys[0]].values)) else []
    if options.task != "multilabel" or "label" in table.roles:
        return []
    return [key for key in _free(table, options) if _are_ticks(table.columns[key].values)]


def _are_ticks(values: Texts) -> bool:
    return {value_key(value) for value in values if not is_gap(value)} <= {*_TICKS, _UNCERTAIN} and any(values)


def _with_findings(table: Table, keys: list[str]) -> Table:
    names = [table.columns[key].name.replace("|", "/").lstrip("?") for key in keys]
    marks = np.array([_presence(table.agreed(key), table.columns[key].name) for key in keys]).T
    labels = target_of(names, "multilabel").decode(marks)
    table = table.with_roles(findings="|".join(names), **{f"label {key}": key for key in keys})
    return table.with_columns({LABEL: Column("label", "table", labels)})


def _presence(values: Texts, name: str) -> list[int]:
    """1, 0, or -1 for unknown. An empty cell is unknown, unless the column marks only the present."""
    said = {key for key in set(map(value_key, values)) if not is_gap(key) and key != _UNCERTAIN}
    said |= {"-"} if "+" in said else set()
    if said <= _TICKS.keys():
        marks = {key: _TICKS[key] for key in said}
    elif len(said) == 2 and (positive := positive_of(*sorted(said))):
        marks = {key: int(key == positive) for key in said}
    else:
        raise UserError(
            f"With several --label, each must say present or absent, and {name!r} has {listing(sorted(said))}. Write 1 "
            "and 0, or predict it in a run of its own."
        )
    if 0 not in marks.values():
        marks[""] = 0
    return [marks.get(value_key(value), UNKNOWN) for value in values]


def _free(table: Table, options: DataOptions) -> list[str]:
    """The columns that may hold the class."""
    taken = {*map(table.key, (options.case, options.site, options.fold, *options.group)), *table.roles.values()}
    taken |= set(covariate_keys(table, options))
    return [key for key, column in table.columns.items() if key not in taken and column.is_users]


def _label_column(table: Table, options: DataOptions) -> str:
    """The column that was given, or the layout's own, or the only one that fits."""
    if options.label:
        return table.required(options.label[0], "--label")
    free = _free(table, options)
    plain = [key for key in free if key in _LABEL_NAMES]
    if own := table.roles.get("label"):
        if table.columns[own].origin == "folder" and (
            rivals := [key for key in plain if table.columns[key].origin == "table"]
        ):
            named = listing(table.columns[key].name for key in (own, *rivals))
            raise UserError(f"Both the folders and --metadata could hold the classes. Choose with --label: {named}.")
        return own
    if not free:
        raise UserError("The images have no labels. Give them in a table's column, or unpack a tar of class folders.")
    others = [key for key in free if not kind_of(key) and key not in map(table.key, options.subgroup)]
    if len(others) > 1:
        others = [key for key in others if not _counts_rows(table.columns[key].values)] or others
    if len(fitting := plain or others) != 1:
        names = listing((table.columns[key].name for key in fitting or free), 30)
        raise UserError(f"Say with --label which column holds the class: {names}.")
    return fitting[0]


def _counts_rows(values: Texts) -> bool:
    return len(set(values)) == len(values) > 2 and all(value.isdecimal() for value in values)


def _ticks(values: Texts) -> list[int]:
    return [_TICKS.get(value_key(value), -1) for value in values]


def _one_hot(table: Table, options: DataOptions) -> list[str]:
    """The columns of 0 and 1 that add up to 1 in every row, unless a column is plainly the label."""
    free = _free(table, options)
    ticked = {key: ticks for key in free if min(ticks := _ticks(table.columns[key].values), default=-1) >= 0}
    if len(ticked) < 2 or _LABEL_NAMES.intersection(free):
        return []
    matrix = np.array(list(ticked.values()), float).T
    chosen = (np.linalg.lstsq(matrix, np.ones(len(table)))[0] > 0.99) & ~matrix.all(axis=0)
    return [key for key, used in zip(ticked, chosen, strict=True) if used] if (matrix @ chosen == 1).all() else []


def _named(labels: Texts, names: tuple[str, ...]) -> Texts:
    if len(spellings(names)) < len(names) or not all(names):
        raise UserError(f"--classes needs a different name for each number, and has {listing(names)}.")
    named = spellings(names) | {str(number): name for number, name in enumerate(names)}
    if unnamed := sorted(text for key, text in spellings(labels).items() if key not in named):
        raise UserError(
            f"--classes names the labels 0 to {len(names) - 1}, but the data also has {listing(unnamed)}. "
            "Give one name for each number from 0, or leave --classes out."
        )
    return objects(named[value_key(label)] for label in labels)
