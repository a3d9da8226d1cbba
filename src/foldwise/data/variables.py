"""Clinical variables: from columns of text to a row of numbers for each case. Nothing here sees a label."""

import math
from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np

from foldwise.arrays import Bools, Floats, Texts
from foldwise.data.cases import Gathering
from foldwise.data.findings import Finding, finding
from foldwise.data.grouping.ids import kind_of
from foldwise.data.numbers import as_numbers
from foldwise.data.table import CASE, LABEL, Table
from foldwise.errors import UserError, counted, listing
from foldwise.settings import DataOptions
from foldwise.targets.variables import Variable, Variables
from foldwise.text import fold, is_gap, spellings, value_key

_FEWEST = 3
"""A category with fewer cases teaches nothing, and its name in a model could point to a patient."""
_MOSTLY = 0.8
_MOST_CATEGORIES = 100
_RANGE_MARGIN = 0.2
"""As a share of the development range. Of normal values, it leaves out under 0.1% if 100 cases set the range."""
_TAIL_SHARE = 0.03
_MAX_SPANS = 2
"""A value further from the middle than so many spans of the central 94% sets no range."""


def covariate_keys(table: Table, options: DataOptions, *, required: bool = False) -> list[str]:
    """The columns that --covariate names. A pattern passes over labels, ids and the columns that define the splits."""
    reserved_keys = {LABEL, CASE, *table.roles.values()}
    reserved_keys |= {
        table.key(name) or "" for name in (*options.label, *options.group, options.case, options.site, options.fold)
    }
    free = {
        key: column
        for key, column in table.columns.items()
        if column.is_users and key not in reserved_keys and not kind_of(key)
    }
    keys = []
    for name in options.covariate:
        if table.key(name) or "*" not in name:
            keys.append(table.required(name, "--covariate") if required else table.key(name))
            continue
        rule = fold(name).replace("[", "[[]").replace("?", "[?]")
        matched_keys = [key for key, column in free.items() if fnmatchcase(fold(column.name), rule)]
        keys += matched_keys or [table.required(name, "--covariate") if required else None]
    return [key for key in dict.fromkeys(keys) if key]


def describe_variables(gathering: Gathering, options: DataOptions) -> tuple[Variable, ...]:
    """What each variable is, by the development cases alone."""
    table, found = gathering.table, []
    develop = gathering.firsts[~table.is_test[gathering.firsts]]
    for key in covariate_keys(table, options, required=True):
        name = table.columns[key].name
        if any(role.startswith("label") and own == key for role, own in table.roles.items()):
            raise UserError(f"{name!r} is a label, so it cannot be a --covariate too.")
        texts = table.columns[key].values[develop]
        texts = texts[~_gaps(texts)]
        if not len(texts):
            raise UserError(f"--covariate {name}: it is empty for every development case.")
        numbers = as_numbers(texts, name)
        if np.isfinite(numbers).mean() >= _MOSTLY:
            numbers = numbers[np.isfinite(numbers)]
            found.append(Variable(name=name, limits=_compute_limits(numbers), is_binary=len(set(numbers)) == 2))
            continue
        counts = Counter(map(value_key, texts))
        levels = sorted(text for own, text in spellings(texts).items() if counts[own] >= _FEWEST)
        if not 0 < len(levels) <= _MOST_CATEGORIES or sum(counts[value_key(one)] for one in levels) < len(texts) / 2:
            raise UserError(
                f"--covariate {name}: it has {len(counts):,} different texts, such as {listing(sorted(counts)[:3])}. "
                f"A variable is a number, or one of up to {_MOST_CATEGORIES} categories that recur."
            )
        found.append(Variable(name=name, levels=tuple(levels)))
    return tuple(found)


def _compute_limits(numbers: Floats) -> tuple[float, float]:
    """Return the range without isolated typing errors, widened by a margin and rounded so that it shows no value."""
    lower, upper = np.quantile(numbers, [_TAIL_SHARE, 1 - _TAIL_SHARE])
    if lower < upper:
        numbers = numbers[np.abs(numbers - (lower + upper) / 2) <= _MAX_SPANS * (upper - lower)]
    span = float(np.ptp(numbers)) or abs(float(numbers[0])) or 1.0
    step = 10.0 ** (math.floor(math.log10(span)) - 1)
    low = math.floor((numbers.min() - _RANGE_MARGIN * span) / step + 1e-6) * step
    high = math.ceil((numbers.max() + _RANGE_MARGIN * span) / step - 1e-6) * step
    return float(f"{low:.12g}"), float(f"{high:.12g}")


def read_variables(gathering: Gathering, known: Sequence[Variable]) -> tuple[Variables, list[Finding]]:
    """A case has the mean of its images' numbers."""
    table, columns, gaps = gathering.table, [np.empty((len(gathering.firsts), 0))], []
    is_unknown_category = np.zeros((len(gathering.firsts), len(known)), bool)
    for index, variable in enumerate(known):
        key = table.required(variable.name, "The model needs the clinical variable")
        values = _coded(table, key, variable)
        is_unknown_category[gathering.owners[np.isnan(values[:, 0]) & ~_gaps(table.columns[key].values)], index] = True
        sums, counts = np.zeros((2, len(gathering.firsts), values.shape[1]))
        np.add.at(sums, gathering.owners, np.nan_to_num(values))
        np.add.at(counts, gathering.owners, ~np.isnan(values))
        columns.append(np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0))
        if lacking := int((counts[:, 0] == 0).sum()):
            gaps.append(f"{variable.name} ({counted(lacking, 'case')})")
    text = f"Missing, or of a category too rare to learn from, and so imputed: {listing(gaps)}."
    return Variables(tuple(known), np.hstack(columns), is_unknown_category), [finding("note", "imputed", text)] * bool(
        gaps
    )


def _coded(table: Table, key: str, variable: Variable) -> Floats:
    """(images, columns): a number, or a 1 in the column of its category. NaN where it is not known."""
    texts = table.agreed(key)
    if variable.levels:
        marks = np.array(list(map(value_key, texts)), object)[:, None] == list(map(value_key, variable.levels))
        return np.where(marks.any(axis=1, keepdims=True), marks, np.nan)
    numbers = as_numbers(texts, variable.name)
    if (odd := np.isnan(numbers) & ~_gaps(texts)).any():
        raise UserError(f"{table.lacking(key, odd)}, and its other values are numbers. Write a number, or nothing.")
    return numbers[:, None]


def _gaps(texts: Texts) -> Bools:
    """Beside `+`, a dash is a result."""
    distinct = set(texts)
    gaps = set(filter(is_gap, distinct)) - ({"-", "\N{MINUS SIGN}"} if "+" in distinct else set())
    return np.array([text in gaps for text in texts], bool)
