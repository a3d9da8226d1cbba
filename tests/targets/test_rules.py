from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.special import expit, softmax
from toy import make_fold

from foldwise.stats.calibration import Calibration
from foldwise.targets import METRICS, target_of
from foldwise.targets.rules import Goal, Rule, cross_fit

BINARY = target_of(["no", "yes"])


def learner(metric, **aim):
    return partial(BINARY.learn_rule, goal=Goal(METRICS[metric], **aim))


def distorted(rng, n, folds=1):
    """Risks that are too timid and too high, as label smoothing and class weights make them."""
    logits = rng.normal(-1, 2, size=n)
    whole = make_fold((rng.random(n) < expit(logits)).astype(int), expit(logits / 3 + 1))
    return [replace(whole[np.arange(number, n, folds)], number=number) for number in range(folds)]


def test_calibration_undoes_a_distortion_and_keeps_the_ranking():
    rng = np.random.default_rng(0)
    rule, (new,) = learner("auroc")(distorted(rng, 3000)), distorted(rng, 3000)
    assert rule.calibration.slope == pytest.approx(3, rel=0.1)
    assert METRICS["brier"]([rule(new)]) < 0.6 * METRICS["brier"]([new])
    assert METRICS["auroc"]([rule(new)]) == pytest.approx(METRICS["auroc"]([new]))


def test_many_classes_get_their_shares_back():
    rng = np.random.default_rng(1)
    logits = rng.normal(size=(4000, 3)) + np.array([2, 0, -1])
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    raw = softmax((logits - [2, 0, -1]) / 5, axis=1)
    assert np.abs(Calibration.fit(raw, labels, intercepts=True)(raw) - softmax(logits, axis=1)).mean() < 0.015


def test_separable_or_reversed_predictions_keep_a_finite_positive_slope():
    raw = make_fold([0] * 5 + [1] * 5, np.linspace(0.4, 0.6, 10))
    assert Calibration.fit(raw.probabilities, raw.labels, True)(raw.probabilities).max() < 0.99
    assert Calibration.fit(raw.probabilities, 1 - raw.labels, True).slope > 0


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "log_loss"])
def test_calibration_leaves_alone_what_the_search_optimised(metric):
    (fold,) = distorted(np.random.default_rng(2), 300)
    assert METRICS[metric]([learner(metric)([fold])(fold)]) == pytest.approx(METRICS[metric]([fold]))


@pytest.mark.parametrize("wanted", ["sensitivity", "specificity"])
def test_a_threshold_from_few_cases_reaches_its_goal_on_new_ones(wanted):
    rng = np.random.default_rng(3)
    (new,) = distorted(rng, 5000)
    among = new.labels == (wanted == "sensitivity")
    rules = [learner("auroc", **{wanted: 0.9})(distorted(rng, 60)) for _ in range(150)]
    assert np.mean([(rule(new).predicted == new.labels)[among].mean() for rule in rules]) == pytest.approx(
        0.9, abs=0.015
    )


@pytest.mark.parametrize(("folds", "own"), [(5, slice(None)), (1, slice(0, None, 5))])
def test_no_case_is_judged_by_a_rule_that_its_label_informed(folds, own):
    parts, learn = distorted(np.random.default_rng(4), 100, folds), learner("auroc", sensitivity=0.8)
    flipped = parts[0].labels.copy()
    flipped[own] = 1 - flipped[own]
    before, after = cross_fit(parts, learn), cross_fit([replace(parts[0], labels=flipped), *parts[1:]], learn)
    assert np.array_equal(before[0].probabilities[own], after[0].probabilities[own])
    assert np.array_equal(before[0].predicted[own], after[0].predicted[own])
    assert not np.array_equal(before[-1].probabilities, after[-1].probabilities)


def test_the_operating_point_counts_the_right_cases():
    found = BINARY.operating_point([make_fold([1, 1, 1, 1, 0, 0, 0], [1, 1, 1, 0, 1, 1, 0])], seed=0)
    values = {name: estimate.value for name, estimate in found.items()}
    assert values == pytest.approx({"sensitivity": 3 / 4, "specificity": 1 / 3, "ppv": 3 / 5, "npv": 1 / 2})
    assert BINARY.operating_point([make_fold([0, 1], [0.1, 0.2])], seed=0)["ppv"] is None


def test_patients_are_scored_once_for_each_label_that_they_have():
    patients = BINARY.by_group(make_fold([1, 1, 0], [0.2, 0.6, 0.1], groups=[7, 7, 9]), Rule(threshold=0.3))
    assert patients.probabilities[:, 1] == pytest.approx([0.4, 0.1])
    assert patients.predicted.tolist() == [1, 0]
    both = BINARY.by_group(make_fold([1, 0, 1], [0.2, 0.6, 0.4], groups=[7, 7, 7]), Rule(threshold=0.5))
    assert both.labels.tolist() == [0, 1]
    assert both.probabilities[:, 1] == pytest.approx([0.6, 0.3])
