import warnings
from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.regression.mixed_linear_model import MixedLM

from foldwise.stats import crossed


def simulate(rng, shape=(5, 5), row=1.0, column=1.0, residual=1.0, missing=0):
    table = rng.normal(0, row, (shape[0], 1)) + rng.normal(0, column, shape[1]) + rng.normal(0, residual, shape)
    table.flat[rng.choice(table.size, missing, replace=False)] = np.nan
    return table


def variances(fit):
    return np.array(astuple(fit)[2:])


def reml(table, row, column, residual):
    """The restricted log-likelihood, the mean and its standard error, from the dense covariance matrix."""
    i, j = np.nonzero(~np.isnan(table))
    covariance = row * (i[:, None] == i) + column * (j[:, None] == j) + residual * np.eye(len(i))
    inverse = np.linalg.inv(covariance)
    mean = (inverse @ table[i, j]).sum() / inverse.sum()
    errors = table[i, j] - mean
    deviance = np.linalg.slogdet(covariance)[1] + np.log(inverse.sum()) + errors @ inverse @ errors
    return -deviance / 2, mean, inverse.sum() ** -0.5


def by_statsmodels(table):
    i, j = np.nonzero(~np.isnan(table))
    data = pd.DataFrame({"y": table[i, j], "i": i, "j": j, "everything": 0})
    effects = {"i": "0 + C(i)", "j": "0 + C(j)"}
    with warnings.catch_warnings(action="ignore"):
        model = MixedLM.from_formula("y ~ 1", data, groups="everything", re_formula="0", vc_formula=effects)
        return model.fit(reml=True, method="nm", xtol=1e-6, ftol=1e-9, maxiter=500)


@pytest.mark.parametrize("missing", [0, 4])
@pytest.mark.parametrize("flattened", [(), (0,), (1,), (0, 1)])
def test_the_fit_agrees_with_statsmodels_inside_and_on_the_boundary(flattened, missing):
    table = simulate(np.random.default_rng(1), (6, 5), row=2, column=2, missing=missing)
    for factor in flattened:
        table -= 0.95 * np.nanmean(table, axis=1 - factor, keepdims=True)
    ours, theirs = crossed.fit(table), by_statsmodels(table)
    assert tuple(np.flatnonzero(variances(ours) == 0)) == flattened
    assert variances(ours) == pytest.approx([*theirs.vcomp, theirs.scale], abs=1e-3)
    assert ours.mean == pytest.approx(theirs.fe_params.iloc[0], abs=1e-4)
    assert ours.standard_error == pytest.approx(theirs.bse_fe.iloc[0], rel=0.01)


@pytest.mark.parametrize("seed", range(30))
def test_no_other_variances_are_more_likely(seed):
    rng = np.random.default_rng(seed)
    table = simulate(rng, rng.integers(3, 7, 2), *rng.choice([0, 0.3, 2], 2), missing=seed % 3)
    fit = crossed.fit(table)
    best, mean, error = reml(table, *variances(fit))
    assert (fit.mean, fit.standard_error) == pytest.approx((mean, error))
    for step in np.geomspace(0.01, 2, 30):
        assert reml(table, *np.abs(variances(fit) + rng.normal(0, step, 3)))[0] < best + 1e-6


@pytest.mark.parametrize("missing", [0, 3])
def test_the_fit_follows_a_change_of_units(missing):
    table = simulate(np.random.default_rng(2), missing=missing)
    fit, scaled = crossed.fit(table), crossed.fit(0.8 + 1e-5 * table)
    assert (scaled.mean - 0.8) * 1e5 == pytest.approx(fit.mean, rel=1e-4)
    assert variances(scaled) * 1e10 == pytest.approx(variances(fit), rel=1e-4)


def test_the_parametric_interval_matches_simulating_and_refitting_whole_tables():
    rng = np.random.default_rng(3)
    fit = crossed.fit(simulate(rng, (5, 3)))
    refits = [crossed.fit(fit.mean + simulate(rng, (5, 3), *np.sqrt(variances(fit)))).mean for _ in range(2000)]
    assert fit.interval(0)[1:] == pytest.approx(np.quantile(refits, [0.025, 0.975]), abs=0.15 * fit.standard_error)


@pytest.mark.parametrize("family", [2, 24, 100])
def test_bonferroni_divides_the_error_rate_among_the_family(family):
    z = stats.norm.isf(0.025 / family)
    assert crossed.Crossed(1.0, 2.0).simultaneous(0, family) == pytest.approx((1, 1 - 2 * z, 1 + 2 * z), abs=0.15)


@pytest.mark.parametrize("missing", [0, 3])
def test_the_cluster_interval_matches_resampling_rows_and_columns(missing):
    rng = np.random.default_rng(4)
    table = simulate(rng, (6, 4), missing=missing)
    drawn = table[rng.integers(6, size=(40_000, 6, 1)), rng.integers(4, size=(40_000, 1, 4))]
    expected = np.quantile(np.nanmean(drawn, axis=(1, 2)), [0.025, 0.975])
    assert crossed.cluster_interval(table, 0)[1:] == pytest.approx(expected, abs=0.05)


def test_the_t_interval_is_students_on_the_row_means():
    table = simulate(np.random.default_rng(5), (5, 3))
    assert crossed.t_interval(table)[1:] == pytest.approx(stats.ttest_1samp(table.mean(1), 0).confidence_interval())


@pytest.mark.parametrize("corner", [0.25, np.nan])
def test_a_constant_table_gives_intervals_of_no_width(corner):
    table = np.full((3, 3), 0.25)
    table[0, 0] = corner
    for interval in (crossed.fit(table).interval(0), crossed.cluster_interval(table, 0), crossed.t_interval(table)):
        assert interval == (0.25, 0.25, 0.25)


@pytest.mark.parametrize("missing", [0, 2])
def test_a_table_that_varies_only_by_row_gives_the_error_of_the_row_means(missing):
    table = simulate(np.random.default_rng(6), column=0, residual=0, missing=missing)
    assert crossed.fit(table).standard_error == pytest.approx(stats.sem(np.nanmean(table, axis=1)), rel=0.01)


@pytest.mark.parametrize(
    "rows", [[[1], [2], [3]], [[1, 2, 3]], [[2]], [[1, 3], [2, np.nan]], [[1, 3, np.nan], [np.nan, np.nan, 2]]]
)
def test_an_uncrossed_table_gets_a_mean_and_no_bootstrap_limits(rows):
    table = np.array(rows, dtype=float)
    for interval in (crossed.fit(table).interval(0), crossed.cluster_interval(table, 0)):
        assert interval == pytest.approx((2, np.nan, np.nan), nan_ok=True)
    assert np.isnan(crossed.t_interval(table).low) == (len(table) == 1)
