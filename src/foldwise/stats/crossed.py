"""The mean of a two-way table whose rows and columns are both random draws, and three intervals for it.

The model is `value[i, j] = mean + row[i] + column[j] + residual[i, j]`, with independent normal terms. In a study the
rows are subsamples and the columns are seeds. NaN marks a missing cell.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from foldwise.arrays import Floats

ALPHA = 0.05
REPLICATES = 10_000


class Interval(NamedTuple):
    """A mean and its limits. The limits are NaN where the table is too small to give any."""

    value: float
    low: float = math.nan
    high: float = math.nan


@dataclass(frozen=True)
class Crossed:
    """A fitted model: the intercept, its standard error and the three variances."""

    mean: float
    standard_error: float = math.nan
    row_variance: float = math.nan
    column_variance: float = math.nan
    residual_variance: float = math.nan

    def interval(self, seed: int, alpha: float = ALPHA, replicates: int = REPLICATES) -> Interval:
        """The percentile interval of a parametric bootstrap.

        Refitting a complete table returns its grand mean, whatever the variances. For a table simulated from the fit
        that is normal with this standard error, so each replicate is one draw and needs no refit. With missing cells
        the same holds if the cells' weights are kept as fitted.
        """
        draws = np.random.default_rng(seed).standard_normal(replicates)
        return _percentiles(self.mean, self.mean + self.standard_error * draws, alpha)

    def simultaneous(self, seed: int, family: int) -> Interval:
        """The Bonferroni interval for one of `family` contrasts."""
        return self.interval(seed, ALPHA / family, simultaneous_replicates(family))


def simultaneous_replicates(family: int) -> int:
    """At least 100,000, and enough to leave 100 beyond each limit."""
    return max(100_000, round(200 * family / ALPHA))


def is_crossed(table: Floats) -> bool:
    """Whether row and column effects leave a residual. One row or one column never does."""
    design = _indicators(table)
    return bool(len(design) > np.linalg.matrix_rank(design))


def fit(table: Floats) -> Crossed:
    """Fit by restricted maximum likelihood (REML), with no variance below zero. An uncrossed table gets only a mean."""
    if not is_crossed(table):
        return Crossed(float(np.nanmean(table)))
    if np.nanmin(table) == np.nanmax(table):
        return Crossed(float(np.nanmax(table)), 0.0, 0.0, 0.0, 0.0)
    return _fit_incomplete(table) if np.isnan(table).any() else _fit_complete(table)


def cluster_interval(table: Floats, seed: int) -> Interval:
    """The percentile interval of the two-way cluster bootstrap, which resamples rows and columns independently."""
    mean = float(np.nanmean(table))
    if not is_crossed(table):
        return Interval(mean)
    rows, columns = _resamples(table.shape, seed)
    totals, cells = (
        np.einsum("rj,rj->r", rows @ part, columns) for part in (np.nan_to_num(table), np.isfinite(table).astype(float))
    )
    return _percentiles(mean, totals[cells > 0] / cells[cells > 0], ALPHA)


def t_interval(table: Floats) -> Interval:
    """Student's interval on the row means. It takes the columns as fixed."""
    means = np.nanmean(table, axis=1)
    mean, count = float(means.mean()), len(means)
    if count < 2:
        return Interval(mean)
    half = float(stdtrit(count - 1, 1 - ALPHA / 2) * means.std(ddof=1) / math.sqrt(count))
    return Interval(mean, mean - half, mean + half)


def _percentiles(value: float, replicates: Floats, alpha: float) -> Interval:
    return Interval(value, *np.quantile(replicates, [alpha / 2, 1 - alpha / 2]).tolist())


@lru_cache(maxsize=4)
def _resamples(shape: tuple[int, ...], seed: int) -> list[Floats]:
    """How often each replicate draws each row, and each column."""
    rng = np.random.default_rng(seed)
    return [rng.multinomial(size, np.full(size, 1 / size), REPLICATES).astype(float) for size in shape]


def _indicators(table: Floats) -> Floats:
    """One line for each observed cell, marking its row and then its column."""
    return np.hstack([np.eye(size)[at] for size, at in zip(table.shape, np.nonzero(~np.isnan(table)), strict=True)])


def _fit_complete(table: Floats) -> Crossed:
    """The closed form, from the analysis of variance.

    Neither factor's expected mean square can lie below the residual's. A factor whose mean square does is pooled with
    the residual, and the right pool is the one with the smallest mean square.
    """
    n_rows, n_columns = table.shape
    mean = table.mean()
    rows, columns = table.mean(axis=1, keepdims=True) - mean, table.mean(axis=0, keepdims=True) - mean
    residuals = table - mean - rows - columns
    squares = np.array([n_columns * np.sum(rows**2), n_rows * np.sum(columns**2), np.sum(residuals**2)])
    freedom = np.array([n_rows - 1, n_columns - 1, (n_rows - 1) * (n_columns - 1)])
    pools = np.array([[0, 0, 1], [1, 0, 1], [0, 1, 1], [1, 1, 1]])
    residual = np.min(pools @ squares / (pools @ freedom))
    row, column = np.maximum(squares[:2] / freedom[:2] - residual, 0) / [n_columns, n_rows]
    error = math.sqrt(row / n_rows + column / n_columns + residual / table.size)
    return Crossed(float(mean), error, float(row), float(column), float(residual))


def _fit_incomplete(table: Floats) -> Crossed:
    """Minimise the profiled REML deviance over log(1 + variance / residual variance), for rows and for columns.

    The Cholesky factor of the penalised cross-products of [effects, intercept, values] holds every term needed.
    """
    from scipy.optimize import minimize

    values = table[~np.isnan(table)]
    centre, spread, freedom = values.mean(), values.std(), len(values) - 1
    data = np.column_stack([_indicators(table), np.ones_like(values), (values - centre) / spread])
    products = data.T @ data
    # The last entry adds a trace of residual, so that a table with none, such as one that ignores seeds, has a minimum.
    penalty = np.diag([1.0] * sum(table.shape) + [0.0, 1e-5])

    def factor(log_ratios: Floats) -> Floats:
        scale = np.repeat([*np.sqrt(np.expm1(log_ratios)), 1.0], [*table.shape, 2])
        return np.linalg.cholesky(products * np.outer(scale, scale) + penalty)

    def deviance(log_ratios: Floats) -> float:
        logs = np.log(factor(log_ratios).diagonal())
        return 2 * (logs[:-1].sum() + freedom * logs[-1])

    # Small tables can have a second minimum, so the search starts from the best point of a grid.
    start = min(map(np.array, product([0.0, 0.3, 1.0, 2.5, 6.0], repeat=2)), key=deviance)
    best = minimize(deviance, start, method="L-BFGS-B", jac="3-point", bounds=[(0, 20)] * 2).x
    (precision, _), (shift, misfit) = factor(best)[-2:, -2:].tolist()
    residual = float(spread * misfit) ** 2 / freedom
    row, column = (residual * np.expm1(best)).tolist()
    return Crossed(float(centre + spread * shift / precision), math.sqrt(residual) / precision, row, column, residual)
