"""Rows that repeat other rows, in tables without images.

Rows can be equal by chance, so equal rows count as copies only if there are far more of them than chance explains.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammainc

from foldwise.arrays import Bools, Ints
from foldwise.data import sets
from foldwise.data.classes import Labelled
from foldwise.data.table import LABEL, Table
from foldwise.data.variables import covariate_keys
from foldwise.files import digest
from foldwise.settings import DataOptions
from foldwise.text import is_gap, number, value_key

Hashes = NDArray[np.uint64]

_SIGNIFICANCE_LEVEL = 1e-3
_CHANCE_FACTOR = 3
"""Allows for the error in the estimated number of chance matches."""
_VARIABLE_PREFIX = "variable:"


@dataclass(frozen=True)
class Cells:
    columns: Sequence[str]
    """Their keys. Those of the model's clinical variables start with `variable:`."""
    hashes: Hashes
    """(rows, columns)"""

    def select(self, rows: Ints | Bools) -> "Cells":
        return Cells(self.columns, self.hashes[rows])


def hash_cells(table: Table, options: DataOptions, classes: Labelled) -> Cells:
    """Hash each cell's value, however it is spelled. A table with images gets no columns."""
    if table.has_images:
        return Cells([], np.empty((len(table), 0), np.uint64))
    variable_keys = covariate_keys(table, options)
    columns = {
        _VARIABLE_PREFIX + key if key in variable_keys else key: column.values
        for key, column in table.columns.items()
        if column.is_users
    }
    columns[LABEL] = classes.target.decode(classes.labels).astype(str)
    hashes = {text: _hash_value(text) for values in columns.values() for text in set(values)}
    return Cells(
        list(columns), np.array([[hashes[text] for text in values] for values in columns.values()], np.uint64).T
    )


def link_rows(cells: Cells, is_test: Bools) -> Ints:
    """Return each row's set of copies: within the development data, and between it and the test set."""
    copies = [np.arange(len(is_test))]
    for hashes in (cells.hashes[:, indices] for indices in _list_column_sets(cells.columns)):
        row_codes = _encode_rows(hashes)
        if _estimate_collision_rate(hashes) * len(hashes) ** 2 / 2 < 1:
            copies.append(row_codes)
        elif (is_repeated := find_repeats(hashes[~is_test], hashes[is_test])).any():
            is_shared = np.isin(row_codes, row_codes[is_test][is_repeated])
            copies.append(np.where(is_shared, row_codes, len(row_codes) + np.arange(len(row_codes))))
    return sets.union(*copies)


def find_repeated_rows(earlier: Cells, new: Cells) -> Bools:
    """Return whether each new row is a copy of an earlier one, judged by the columns that both have."""
    shared_columns = [column for column in new.columns if column in earlier.columns]
    earlier_hashes, new_hashes = (
        cells.hashes[:, [cells.columns.index(column) for column in shared_columns]] for cells in (earlier, new)
    )
    is_repeated = np.zeros(len(new_hashes), bool)
    for indices in _list_column_sets(shared_columns):
        is_repeated |= find_repeats(earlier_hashes[:, indices], new_hashes[:, indices])
    return is_repeated


def find_repeats(earlier: NDArray[np.generic], new: NDArray[np.generic]) -> Bools:
    """Return whether each row of `new` (rows, columns) is in `earlier`, or all False if chance explains those."""
    row_codes = _encode_rows(np.concatenate([earlier, new]))
    earlier_codes = row_codes[: len(earlier)]
    is_match = np.isin(row_codes[len(earlier) :], earlier_codes)
    if not is_match.any():
        return is_match
    # The share of earlier rows that have a twin is Good and Turing's estimate of a new row's chance to have one.
    twin_share = float(np.mean(np.bincount(earlier_codes)[earlier_codes] > 1))
    expected_count = len(new) * max(twin_share, len(earlier) * _estimate_collision_rate(earlier))
    p_value = gammainc(is_match.sum(), _CHANCE_FACTOR * expected_count)  # Poisson's upper tail
    return is_match & (p_value < _SIGNIFICANCE_LEVEL)


def _list_column_sets(columns: Sequence[str]) -> Iterator[list[int]]:
    """The variables alone find relabelled rows, and all columns tell rows apart that have few variables."""
    variables = [index for index, column in enumerate(columns) if column.startswith(_VARIABLE_PREFIX)]
    labels = [index for index, column in enumerate(columns) if column == LABEL]
    yield from filter(None, (variables, variables + labels, list(range(len(columns)))))


def _encode_rows(hashes: NDArray[np.generic]) -> Ints:
    return np.unique(hashes, axis=0, return_inverse=True)[1].ravel()


def _estimate_collision_rate(hashes: NDArray[np.generic]) -> float:
    """The probability that two rows agree in every column, were the columns independent."""
    pair_count = len(hashes) * (len(hashes) - 1) / 2
    rate = 1.0
    for column in hashes.T:
        counts = np.unique(column, return_counts=True)[1]
        rate *= (counts @ (counts - 1) / 2 + 1) / (pair_count + 1)
    return rate


def _hash_value(text: str) -> int:
    amount = number(text)
    canonical = "" if is_gap(text) else value_key(text) if amount is None else f"{amount:.12g}"
    return int(digest(canonical)[:16], 16)
