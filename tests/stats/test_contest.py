from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, ndtr, softmax
from toy import make_fold

from foldwise.stats.bootstrap import Draws, difference, measure
from foldwise.stats.contest import Contest, expected_interval
from foldwise.targets import METRICS
from foldwise.targets.metrics import OF_CLASSES


def with_accuracy(right, of, number):
    return make_fold(np.ones(of, int), np.arange(of) < right, groups=number * of + np.arange(of), number=number)


def candidate(rng, skill, n=100, folds=5):
    labels = np.arange(n) // folds % 2
    whole = make_fold(labels, expit(skill * labels + rng.normal(size=n)))
    return [replace(whole[np.arange(number, n, folds)], number=number) for number in range(folds)]


def test_the_worked_example_selects_b_at_0_7733():
    accuracies = [(18, 19, 18), (19, 20, 19), (18, 19, 19)]
    contest = Contest(
        [[with_accuracy(right, 25, k) for k, right in enumerate(row)] for row in accuracies], METRICS["accuracy"], 0
    )
    assert contest.winner == 1
    assert contest.scores == pytest.approx([0.7333, 0.7733, 0.7467], abs=5e-5)


def test_the_worked_example_of_outer_folds_gives_20_percent_error():
    outer = [with_accuracy(20 - errors, 20, number) for number, errors in enumerate((4, 5, 3))]
    assert 1 - Contest([outer], METRICS["accuracy"], 0).estimate().value == pytest.approx(0.20)


def test_the_better_of_two_equal_candidates_is_optimistic_by_sigma_over_root_pi_and_the_estimate_is_not():
    rng, loss, sigma, n = np.random.default_rng(0), 3.0, 0.06, 30
    winning, corrected = [], []
    for seed in range(500):
        losses = rng.normal(loss, sigma * np.sqrt(n), size=(2, n))
        contest = Contest([[make_fold(np.ones(n, int), np.exp(-row))] for row in losses], METRICS["log_loss"], seed)
        winning.append(contest.scores[contest.winner])
        corrected.append(contest.estimate().value)
    assert loss - np.mean(winning) == pytest.approx(sigma / np.sqrt(np.pi), abs=0.006)
    assert np.mean(corrected) == pytest.approx(loss, abs=0.008)


def test_among_useless_candidates_the_estimate_stays_at_chance():
    rng = np.random.default_rng(1)
    contests = [Contest([candidate(rng, 0) for _ in range(12)], METRICS["auroc"], seed) for seed in range(30)]
    assert np.mean([contest.scores.max() for contest in contests]) > 0.58
    assert np.mean([contest.estimate().value for contest in contests]) == pytest.approx(0.5, abs=0.02)


def test_a_clear_winner_needs_no_correction():
    rng = np.random.default_rng(2)
    contest = Contest([candidate(rng, 0), candidate(rng, 4)], METRICS["auroc"], 0)
    assert contest.estimate().value == pytest.approx(contest.scores[1])


def test_a_default_is_left_only_on_evidence():
    rng = np.random.default_rng(3)
    close = sorted((candidate(rng, 1) for _ in range(8)), key=lambda folds: METRICS["auroc"](folds))[3:5]
    kept, left = (
        Contest(close, METRICS["auroc"], 0, defaults=1),
        Contest([close[0], candidate(rng, 4)], METRICS["auroc"], 0, defaults=1),
    )
    assert kept.scores[1] > kept.scores[0]
    assert (kept.winner, kept.gain().value) == (0, 0)
    assert left.winner == 1
    assert left.gain().low > 0


def test_copies_of_a_patient_do_not_narrow_the_interval():
    folds = candidate(np.random.default_rng(4), 1)
    copied = [fold[np.repeat(np.arange(20), 4)] for fold in folds]
    one, other = (Contest([each], METRICS["auroc"], 0).estimate() for each in (folds, copied))
    assert (other.low, other.high) == pytest.approx((one.low, one.high))


def test_sites_that_differ_widen_the_interval():
    rng = np.random.default_rng(5)
    folds = [candidate(rng, skill, n=900, folds=3)[number] for number, skill in enumerate((0.2, 1, 3))]
    plain, by_site = (Contest([folds], METRICS["auroc"], 0, sites=sites).estimate() for sites in (False, True))
    assert by_site.high - by_site.low > 3 * (plain.high - plain.low)


def test_a_perfect_score_on_few_cases_still_has_an_interval():
    assert Contest([candidate(np.random.default_rng(6), 20, n=20)], METRICS["auroc"], 0).estimate().low < 0.85


@given(seed=st.integers(0, 10**6), metric=st.sampled_from(list(OF_CLASSES)), n_classes=st.integers(2, 4))
def test_every_metric_gets_an_interval_around_a_value_no_better_than_the_winning_score(seed, metric, n_classes):
    rng, labels = np.random.default_rng(seed), np.arange(24) % n_classes
    logits = rng.normal(size=(3, 24, n_classes)) + np.eye(n_classes)[labels]
    contest = Contest([[make_fold(labels, softmax(each, axis=1))] for each in logits], METRICS[metric], seed)
    estimate, direction = contest.estimate(), -1 if metric in ("log_loss", "brier") else 1
    assert 0 <= estimate.low <= estimate.value < estimate.high
    assert direction * estimate.value <= direction * contest.scores[contest.winner] + 1e-12


def test_a_test_set_interval_covers_the_true_auroc():
    rng, covered = np.random.default_rng(7), []
    for seed in range(150):
        folds = candidate(rng, 1.2, n=60, folds=1)
        found = measure(METRICS["auroc"], folds, Draws.of([folds[0].groups], seed, 200))
        covered.append(found.low < ndtr(1.2 / np.sqrt(2)) < found.high)
    assert 0.91 <= np.mean(covered) < 1


def test_a_paired_difference_is_sharper_than_either_score():
    rng = np.random.default_rng(8)
    (first,) = candidate(rng, 1, n=200, folds=1)
    second = make_fold(first.labels, first.probabilities[:, 1] * 0.9 + rng.random(200) * 0.1)
    draws = Draws.of([first.groups], 0)
    gap, alone = difference(METRICS["auroc"], [first], [second], draws), measure(METRICS["auroc"], [first], draws)
    assert 0 < gap.high - gap.low < (alone.high - alone.low) / 2


def test_the_forecast_width_is_close_to_the_real_one():
    real = Contest([candidate(np.random.default_rng(9), 1.2, n=400)], METRICS["auroc"], 0, share=0.8).estimate()
    low, high = expected_interval(real.value, np.array([200, 200]), folds=5)
    assert high - low == pytest.approx(real.high - real.low, rel=0.2)


def test_average_precision_is_not_inflated_by_small_folds():
    rng, labels = np.random.default_rng(10), (np.arange(100) % 10 == 0).astype(int)
    wholes = [make_fold(labels, rng.random(100)) for _ in range(40)]
    contests = [
        Contest([[whole[rows] for rows in np.split(np.arange(100), 5)]], METRICS["average_precision"], 0)
        for whole in wholes
    ]
    assert np.mean([contest.scores[0] for contest in contests]) > 0.15  # the truth is 0.1
    assert np.mean([contest.estimate().value for contest in contests]) == pytest.approx(0.1, abs=0.05)


@pytest.mark.parametrize("metric", ["auroc", "accuracy", "log_loss"])
def test_only_the_better_end_allows_for_the_images_that_fold_models_lacked(metric):
    folds = candidate(np.random.default_rng(11), 1.5, n=2000)
    whole, most, half = (Contest([folds], METRICS[metric], 0, share=share).estimate() for share in (1, 0.8, 0.5))
    assert whole.value == most.value == half.value
    if metric == "log_loss":
        assert half.low < most.low < whole.low < whole.high == half.high
    else:
        assert half.low == whole.low < whole.high < most.high < half.high


def test_an_interval_speaks_for_the_class_mix_of_the_data():
    """Every negative is right and half of the positives, so the mix would make up a third of the variance."""
    labels = (np.arange(1000) < 500).astype(int)
    fold, draws = make_fold(labels, (np.arange(1000) < 250) * 0.8 + 0.1), Draws.of([np.arange(1000)], 0)
    free, fixed = (draws.scores(METRICS["accuracy"], [fold], same_mix).std() for same_mix in (False, True))
    assert (free, fixed) == pytest.approx(((0.75 * 0.25 / 1000) ** 0.5, 0.5 * (0.25 / 500) ** 0.5), rel=0.08)
