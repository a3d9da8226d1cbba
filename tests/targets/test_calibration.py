"""Calibration from folds whose models have different offsets."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit
from toy import ARM, make_cases, make_fold, tune

from foldwise.search.assess import assess
from foldwise.search.fits import Outcome
from foldwise.search.sites import pool_blocks
from foldwise.stats.calibration import Calibration
from foldwise.targets import Goal, target_of

BINARY = target_of("ab")


def test_the_slope_is_fitted_within_folds_whose_offsets_oppose_their_prevalence():
    rng = np.random.default_rng(0)
    folds = []
    for offset in (-2, 2, -1, 1):
        evidence = rng.normal(size=2000)
        folds.append(make_fold((rng.random(2000) < expit(evidence + offset)) * 1, expit(2 * evidence - offset)))
    assert BINARY.learn_rule(folds, Goal(BINARY.metric(None))).calibration.slope == pytest.approx(0.5, abs=0.04)
    for fold in BINARY.remove_offsets(folds):
        assert fold.probabilities[:, 1].mean() == pytest.approx(fold.labels.mean(), abs=0.005)


@pytest.mark.parametrize("distortion", [1, 4])
def test_a_calibration_is_applied_only_if_it_beats_none(distortion):
    applied = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        risks = expit(rng.normal(0, 1.5, 200))
        cases = replace(make_cases(200), labels=(rng.random(200) < risks) * 1)

        def predict_risks(fit, device, risks=risks):
            distorted = expit(distortion * logit(risks[fit.predict]))
            return Outcome(np.c_[1 - distorted, distorted].astype(np.float32))

        assessed = assess(tune(cases, predict_risks, space=(ARM,), trials=1, learning_curve="off"))
        brier = BINARY.metrics["brier"]
        assert brier(assessed.validation) <= brier(assessed.search.predictions) + 1e-3
        applied.append(assessed.rule.calibration != Calibration())
    assert all(applied) == (distortion > 1)


@pytest.mark.parametrize("seed", range(20))
def test_pooled_sites_are_whole_and_can_each_be_scored(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 40, rng.integers(6, 30))
    sites = np.repeat([f"site{index}" for index in range(len(sizes))], sizes)
    labels = (rng.random(len(sites)) < np.repeat(rng.choice([0, 0.5, 1], len(sizes)), sizes)) * 1
    pooled = pool_blocks(replace(make_cases(len(sites), blocks=sites), labels=labels), are_sites=True).blocks
    assert len(set(zip(sites, pooled, strict=True))) == len(sizes)
    assert len(set(pooled)) >= 2
    assert all(len(set(labels[pooled == name])) == 2 for name in set(pooled))
