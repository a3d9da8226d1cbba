import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, confusion_matrix, roc_auc_score

from foldwise.report import curves
from foldwise.stats.folds import Fold
from foldwise.targets import METRICS


def binary(risks, labels):
    rows = np.arange(len(labels))
    return Fold(rows, np.array(labels), rows, np.c_[1 - np.array(risks), risks])


def area(values):
    return np.trapezoid(values, curves.GRID)


@pytest.mark.parametrize("digits", [1, 8], ids=["tied", "distinct"])
def test_the_areas_under_the_curves_are_the_scores(digits):
    rng = np.random.default_rng(0)
    truth = rng.random(200) < 0.3
    risks = (0.7 * rng.random(200) + 0.3 * truth).round(digits)
    assert area(curves.roc(risks, truth)) == pytest.approx(roc_auc_score(truth, risks), abs=2e-3)
    assert area(curves.precision(risks, truth)) == pytest.approx(average_precision_score(truth, risks), abs=2e-3)


def test_folds_are_averaged_and_not_pooled():
    folds = [binary([0.1, 0.2, 0.3, 0.4], [0, 1, 0, 1]), binary([0.6, 0.7, 0.8, 0.9], [0, 0, 1, 1])]
    assert METRICS["auroc"](folds) == 0.875  # pooled, it would be 0.6875
    assert area(curves.averaged(curves.roc, folds, 1)) == pytest.approx(0.875, abs=2e-3)


def test_net_benefit_matches_a_worked_example():
    risks, truth = np.array([0.9, 0.5, 0.1, 0.3, 0.1]), np.array([True, True, True, False, False])
    at = np.isclose(curves.THRESHOLDS, 0.2)
    assert curves.net_benefit(risks, truth)[at] == pytest.approx(2 / 5 - 1 / 5 / 4)
    assert curves.benefit_of_all(truth)[at] == pytest.approx(3 / 5 - 2 / 5 / 4)
    assert curves.added_benefit(risks, truth)[at] == pytest.approx((0.35 - 0.5) / 0.6)


def test_reliability_shows_probabilities_that_are_twice_too_high():
    rng = np.random.default_rng(0)
    risks = rng.random(2000)
    bins = curves.reliability(risks, rng.random(2000) < risks / 2, np.arange(2000), seed=0)
    assert [share.value for _, share in bins] == pytest.approx([mean / 2 for mean, _ in bins], abs=0.09)
    assert bins[-1][1].high < bins[-1][0]


def test_a_constant_prediction_fills_one_bin():
    ((mean, share),) = curves.reliability(np.full(8, 0.5), np.arange(8) < 2, np.arange(8), seed=0)
    assert (mean, share.value) == (0.5, 0.25)


def test_confusion_has_true_classes_in_rows():
    fold = binary([0.9, 0.8, 0.7, 0.1], [0, 0, 1, 0])
    assert (curves.confusion(fold) == confusion_matrix(fold.labels, fold.predicted)).all()


def test_a_setting_that_is_best_in_the_middle_of_its_range_matters():
    rng = np.random.default_rng(0)
    values = pd.Series(rng.random(50))
    share, chance = curves.influence(values, -abs(values - 0.5) + rng.normal(0, 0.1, 50), 0.05)
    assert share > chance


def test_a_setting_that_makes_training_diverge_matters():
    values = pd.Series(["adamw", "sgd"] * 10)
    share, chance = curves.influence(values, pd.Series(np.arange(20.0)).where(values == "sgd"), 0.05)
    assert share > chance


def test_idle_settings_seldom_seem_to_matter():
    rng = np.random.default_rng(0)
    found = [curves.influence(pd.Series(rng.random(50)), pd.Series(rng.random(50)), 0.05) for _ in range(100)]
    assert sum(share > chance for share, chance in found) <= 10
