from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm
from toy import ARM, Oracle, make_cases, tune

from foldwise.errors import UserError
from foldwise.search.assess import assess
from foldwise.search.fits import Outcome
from foldwise.search.prospects import sample_sizes
from foldwise.settings import SearchOptions
from foldwise.stats.growth import UNSTABLE, WIDENING

CASES = make_cases(6000)
CHEAP = replace(ARM, cheap=True)


@dataclass(frozen=True)
class Student(Oracle):
    """Its AUROC's distance from 1 falls with the root of its training cases."""

    @staticmethod
    def auroc(n):
        return 1 - 2.5 / n**0.5

    def __call__(self, fit, device):
        return super().__call__(replace(fit, params={"skill": norm.ppf(self.auroc(len(fit.train)))}), device)


@dataclass(frozen=True)
class Stubborn:
    """Says the same of a case, whatever it was trained on."""

    def __call__(self, fit, device):
        logits = np.eye(2)[CASES.labels] + np.random.default_rng(0).normal(size=(len(CASES), 2))
        return Outcome(softmax(logits[fit.predict], axis=1).astype(np.float32))


def students(n=300, count=12, **options):
    learner = Student(CASES.labels)
    return [assess(tune(CASES[:n], learner, space=[CHEAP], trials=1, seed=seed, **options)) for seed in range(count)]


def test_the_estimate_is_carried_along_the_learning_curve_to_the_model_with_all_the_data():
    without, carried = (
        np.mean([one.estimate.value for one in students(folds=2, learning_curve=curve)]) - Student.auroc(300)
        for curve in ("off", "auto")
    )
    assert without < -0.045 and abs(carried) < 0.02


def test_the_curve_passes_through_the_estimate_and_forecasts_twice_and_four_times_the_cases():
    runs = students()
    for run in runs:
        assert [(one.n, one.forecast) for one in run.learning_curve] == [
            (n, n > 300) for n in (60, 120, 240, 300, 600, 1200)
        ]
        own = run.learning_curve[3]
        assert (own.value, own.low, own.high) == pytest.approx(
            (run.estimate.value, run.estimate.low, run.estimate.high)
        )
    for points in zip(*(run.learning_curve for run in runs), strict=True):
        truth = Student.auroc(points[0].n)
        assert np.mean([one.value for one in points]) == pytest.approx(truth, abs=0.02)
        assert np.mean([one.low < truth < one.high for one in points]) > 0.8


def test_more_cases_are_never_forecast_to_harm():
    for seed in range(8):
        run = assess(tune(CASES[:100], Oracle(CASES.labels), space=[CHEAP], trials=1, seed=seed))
        assert np.diff([one.value for one in run.learning_curve[3:]]).min() >= 0


def test_the_widening_follows_from_how_much_the_predictions_owe_to_the_training_cases():
    def widening(learner, **options):
        return assess(tune(CASES[:400], learner, trials=1, **options)).outlook.widening

    assert widening(Stubborn()) == pytest.approx(1)
    assert 1.3 < widening(Oracle(CASES.labels)) <= UNSTABLE
    assert widening(Stubborn(), learning_curve="off") == widening(Stubborn(), metric="log_loss") == WIDENING


def test_the_cases_that_a_width_needs_give_that_width():
    def run(n):
        return assess(tune(CASES[:n], Stubborn(), trials=1))

    wanted, *others = sample_sizes(run(400).outlook, CASES[:400], 0.03)
    assert [one.width for one in (wanted, *others)] == [0.03, 0.05, 0.02]
    larger = run(wanted.n).estimate
    assert larger.high - larger.low == pytest.approx(0.03, rel=0.15)
    assert sample_sizes(run(400).outlook, CASES[:400], 1e-5)[0].width == 0.05


@pytest.mark.parametrize(
    ("arm", "options", "fits"),
    [
        (CHEAP, {}, 20),
        (CHEAP, {"protocol": "cv"}, 25),
        (ARM, {}, 10),
        (ARM, {"protocol": "cv"}, 0),
        (ARM, {"protocol": "cv", "learning_curve": "on"}, 25),
        (CHEAP, {"protocol": "holdout"}, 0),
        (CHEAP, {"final": "ensemble"}, 0),
        (CHEAP, {"learning_curve": "off"}, 0),
    ],
)
def test_a_curve_is_measured_where_it_is_cheap_or_asked_for(arm, options, fits):
    tuned = tune(CASES[:100], space=[arm], trials=3, **options)
    assert len(tuned.main.curve_keys) == fits and bool(assess(tuned).learning_curve) == bool(fits)


def test_a_curve_goes_down_only_as_far_as_every_class_is_left():
    rare = replace(CASES[:60], labels=(np.arange(60) < 4).astype(int))
    assert [one.n for one in assess(tune(rare, space=[CHEAP], trials=1, folds=4)).learning_curve] == [
        22,
        45,
        60,
        120,
        240,
    ]
    with pytest.raises(UserError, match="race or cv"):
        SearchOptions.gather(learning_curve="on", protocol="holdout")
