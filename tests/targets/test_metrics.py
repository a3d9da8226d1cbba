from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as reference
from toy import make_fold

from foldwise.settings import MetricName
from foldwise.stats.bootstrap import Draws, measure
from foldwise.stats.folds import Fold, pool
from foldwise.targets import METRICS, target_of
from foldwise.targets.metrics import OF_CLASSES, OF_MEASUREMENTS


def by_scikit_learn(metric, labels, p, weights):
    columns = [1] if p.shape[1] == 2 else range(p.shape[1])
    if metric in ("auroc", "average_precision"):
        one = reference.roc_auc_score if metric == "auroc" else reference.average_precision_score
        return np.mean([one(labels == c, p[:, c], sample_weight=weights) for c in columns])
    if "accuracy" in metric:
        return getattr(reference, f"{metric}_score")(labels, p.argmax(axis=1), sample_weight=weights)
    return (reference.log_loss if metric == "log_loss" else reference.brier_score_loss)(
        labels, p, sample_weight=weights
    )


@pytest.mark.parametrize("metric", OF_CLASSES)
@given(seed=st.integers(0, 10**6), n_classes=st.integers(2, 4), levels=st.sampled_from([2, 5, 1000]))
def test_weighted_scores_match_scikit_learn_with_and_without_ties(metric, seed, n_classes, levels):
    rng = np.random.default_rng(seed)
    labels = np.r_[np.arange(n_classes), rng.integers(n_classes, size=25)]
    p = rng.integers(1, levels + 1, size=(len(labels), n_classes)).astype(float)
    p /= p.sum(axis=1, keepdims=True)
    weights = rng.integers(3, size=(len(labels), 2)).astype(float)
    weights[:n_classes] += 1
    expected = [by_scikit_learn(metric, labels, p, column) for column in weights.T]
    assert METRICS[metric].scorer(make_fold(labels, p))(weights) == pytest.approx(expected)


@given(seed=st.integers(0, 10**6), grades=st.integers(2, 6))
def test_kappa_and_the_errors_of_measurements_match_scikit_learn(seed, grades):
    rng, rows = np.random.default_rng(seed), np.arange(30)
    labels, called = np.r_[np.arange(grades), rng.integers(grades, size=30 - grades)], rng.integers(grades, size=30)
    weights = rng.integers(1, 4, size=30).astype(float)
    fold = Fold(rows, labels, rows, np.eye(grades)[called], decisions=called)
    expected = reference.cohen_kappa_score(labels, called, weights="quadratic", sample_weight=weights)
    assert METRICS["kappa"].scorer(fold)(weights[:, None])[0] == pytest.approx(expected)
    values, predicted = 1e6 + 50 * rng.normal(size=(2, 30))
    references = reference.mean_absolute_error, reference.root_mean_squared_error, reference.r2_score
    for metric, theirs in zip(OF_MEASUREMENTS.values(), references, strict=True):
        ours = metric.scorer(Fold(rows, values, rows, predicted[:, None]))(weights[:, None])[0]
        assert ours == pytest.approx(theirs(values, predicted, sample_weight=weights))


@given(seed=st.integers(0, 10**6))
def test_several_labels_are_averaged_where_they_are_known_and_not_rare(seed):
    rng, rows = np.random.default_rng(seed), np.arange(40)
    labels, risks = rng.integers(-1, 2, size=(40, 3)), rng.random((40, 3))
    labels[:2] = [[0], [1]]
    expected = [
        reference.roc_auc_score(labels[known, at], risks[known, at]) for at in (0, 2) for known in [labels[:, at] >= 0]
    ]
    auroc = target_of("abc", "multilabel", rare="b").metrics["auroc"]
    assert auroc([Fold(rows, labels, rows, risks)]) == pytest.approx(np.mean(expected))


def predictions(metric, skill, n_classes, seed=0):
    labels = np.arange(120) % n_classes
    if metric.name in OF_MEASUREMENTS:
        noisy = labels + np.random.default_rng(seed).normal(size=120) * 1.5**-skill
        return Fold(np.arange(120), labels.astype(float), np.arange(120), noisy[:, None])
    logits = np.random.default_rng(seed).normal(size=(120, n_classes)) + skill * np.eye(n_classes)[labels]
    return make_fold(labels, softmax(logits, axis=1))


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)
class TestEveryMetric:
    def test_it_prefers_the_better_model_and_stays_in_its_range(self, metric, n_classes):
        scores = np.array([metric([predictions(metric, skill, n_classes)]) for skill in (-30, 0, 1, 30)])
        assert (np.diff(metric.sign * scores) > 0).all()
        assert metric.scale.limits[0] <= scores.min() < scores.max() <= metric.scale.limits[1]

    def test_a_weight_counts_as_so_many_cases(self, metric, n_classes):
        fold, weights = predictions(metric, 1, n_classes), np.arange(120) % 5
        fold = replace(fold, decisions=fold.predicted)
        repeated = fold[np.repeat(np.arange(120), weights)]
        assert metric.scorer(fold)(weights[:, None].astype(float))[0] == pytest.approx(metric([repeated]))

    def test_folds_are_averaged_and_pooled_only_where_it_says_so(self, metric, n_classes):
        folds = [predictions(metric, 1, n_classes, seed) for seed in (1, 2)]
        assert metric(folds) == pytest.approx(np.mean([metric([fold]) for fold in folds]))
        assert len(metric.for_estimating(folds)) == (1 if metric.pooled else 2)

    def test_its_interval_holds_the_score_and_only_its_better_end_has_headroom(self, metric, n_classes):
        fold = predictions(metric, 1, n_classes)
        found = measure(metric, [fold], Draws.of([fold.groups], 0, 100))
        low, high = metric.scale.with_headroom(found.value, found.low, found.high, 0.5)
        assert metric.scale.limits[0] <= low <= found.low < found.value < found.high <= high <= metric.scale.limits[1]
        assert (high > found.high + 1e-9, low < found.low - 1e-9) == (metric.sign > 0, metric.sign < 0)

    def test_it_reads_decisions_only_if_it_says_so(self, metric, n_classes):
        fold = predictions(metric, 1, n_classes)
        assert (metric([replace(fold, decisions=fold.labels)]) != metric([fold])) == (
            metric.judges == "decisions" and metric.name not in OF_MEASUREMENTS
        )


def test_every_metric_that_users_can_name_exists():
    assert set(get_args(MetricName)) <= METRICS.keys()


def graded(labels, called):
    rows = np.arange(len(labels))
    return Fold(rows, np.array(labels), rows, np.eye(4)[called], decisions=np.array(called))


def test_pooled_kappa_is_zero_for_models_that_know_only_the_grades_of_the_other_folds():
    cases = pool([graded([0, 1, 1, 3], [0] * 4), graded([0, 0, 1, 1], [2] * 4)])
    assert reference.cohen_kappa_score(cases.labels, cases.decisions, weights="quadratic") < -0.3
    assert METRICS["kappa"]([cases]) == 0


def test_pooled_kappa_does_not_shrink_in_a_subgroup_with_three_cases_a_fold():
    rng = np.random.default_rng(0)
    labels = rng.integers(4, size=3000)
    whole = graded(labels, np.where(rng.random(3000) < 0.5, labels, rng.integers(4, size=3000)))
    cases = pool([whole[np.arange(at, at + 3)] for at in range(0, 3000, 3)])
    assert METRICS["kappa"]([cases]) == pytest.approx(METRICS["kappa"]([whole]), abs=0.02)


@given(st.lists(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=3), min_size=1))
def test_pooled_kappa_stays_in_its_range_however_few_the_cases(folds):
    kappa = METRICS["kappa"]([pool([graded(*map(list, zip(*pairs, strict=True))) for pairs in folds])])
    assert np.isnan(kappa) or abs(kappa) <= 1 + 1e-6


def test_auroc_is_averaged_over_folds_and_not_pooled():
    assert METRICS["auroc"]([make_fold([0, 1], [0.1, 0.2]), make_fold([0, 1], [0.8, 0.9])]) == 1


@pytest.mark.parametrize("labels", [[0, 0], [1, 1]])
def test_a_fold_of_one_class_has_no_auroc(labels):
    assert np.isnan(METRICS["auroc"]([make_fold(labels, [0.2, 0.4])]))


def test_a_class_that_a_test_set_lacks_is_left_out_of_the_macro_average():
    assert METRICS["auroc"]([make_fold([0, 2], [[0.6, 0.3, 0.1], [0.1, 0.5, 0.4]])]) == 1
