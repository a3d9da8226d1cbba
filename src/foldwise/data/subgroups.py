"""The columns that results are broken down by, or that define the folds."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from foldwise.arrays import Texts
from foldwise.data.table import Table, objects
from foldwise.errors import UserError
from foldwise.settings import DataOptions
from foldwise.text import is_empty, is_gap, number, spellings, value_key

_MOST_VALUES = 8
"""A column of numbers with more values than this is cut at its quartiles."""

Bins = dict[str, list[float]]
"""The cuts of each numeric subgroup column."""


def blocks(table: Table, options: DataOptions) -> Texts | None:
    """Each image's site or fold. The test set need not have one."""
    if not (name := options.site or options.fold):
        return None
    option = "--site" if options.site else "--fold"
    key = table.required(name, option)
    values = table.agreed(key)
    if (empty := np.array([is_empty(value) for value in values]) & ~table.is_test).any():
        raise UserError(f"{table.lacking(key, empty)}. Fill it in, remove those images, or give another {option}.")
    return _one_spelling(values, table)


def subgroups(table: Table, names: tuple[str, ...], known: Mapping[str, list[float]]) -> tuple[dict[str, Texts], Bins]:
    """New data is cut where the development data was: those cuts are `known`."""
    columns, bins = {}, {}
    for name in names:
        values = table.agreed(table.required(name, "--subgroup"))
        if cuts := known.get(name) or _cuts(values[~table.is_test]):
            bins[name], values = cuts, _binned(values, cuts)
        columns[name] = _one_spelling(values, table)
    return columns, bins


def _one_spelling(values: Texts, table: Table) -> Texts:
    spelled = spellings(values) | spellings(values[~table.is_test])
    return objects("unknown" if is_empty(value) else spelled[value_key(value)] for value in values)


def _amount(value: str) -> float | None:
    """DICOM writes an age as 045Y."""
    return number(value.removesuffix("Y"))


def _cuts(values: Texts) -> list[float]:
    amounts = [_amount(value) for value in values if not is_gap(value)]
    known = [amount for amount in amounts if amount is not None]
    if len(set(known)) <= _MOST_VALUES or len(known) < 0.9 * len(amounts):
        return []
    return [
        cut for cut in np.unique(np.quantile(known, [0.25, 0.5, 0.75], method="higher")).tolist() if cut > min(known)
    ]


def _binned(values: Texts, cuts: list[float]) -> Texts:
    """The names sort in order."""
    spans = [
        f"under {cuts[0]:g}",
        *(f"{low:g} to under {high:g}" for low, high in pairwise(cuts)),
        f"{cuts[-1]:g} or more",
    ]
    names = [f"({place}) {span}" for place, span in enumerate(spans, 1)]
    return objects(
        "" if (amount := _amount(value)) is None else names[np.searchsorted(cuts, amount, "right")] for value in values
    )
