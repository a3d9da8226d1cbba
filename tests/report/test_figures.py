from dataclasses import replace
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from foldwise.report import comparisons, performance, tables
from foldwise.report.mistakes import most_confident
from foldwise.report.stored import Sample, StoredRun
from foldwise.runs.folder import RunFolder
from foldwise.search.scores import Breakdown
from foldwise.stats.folds import Fold
from foldwise.targets import Rule, target_of


def sample(classes, labels, probabilities=None, groups=None):
    labels, rows = np.array(labels), np.arange(len(labels))
    if probabilities is None:
        noise = np.random.default_rng(0).normal(size=(len(labels), len(classes)))
        probabilities = softmax(noise + 2 * np.eye(len(classes))[labels], axis=1)
    fold = Fold(rows, labels, rows if groups is None else np.array(groups), np.array(probabilities))
    scores = Breakdown(metrics={}, operating_point=None, per_group=None, subgroups=[])
    return Sample(
        "Test",
        "the test set",
        target_of(classes),
        {},
        len(rows),
        len(rows),
        Rule(),
        scores,
        [f"id{row}" for row in rows],
        [fold],
        0,
    )


def texts(chart):
    return [text.text for text in ElementTree.fromstring(chart.files["svg"]).findall(".//{*}text")]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("draw", [performance.class_roc, performance.class_risks, performance.confusion])
def test_class_names_stay_text_in_figures(draw):
    names = ["<b>x</b>", "$a_b$", "_良性", "absent"]
    assert set(names[:3]) <= set(texts(draw(sample(names, [0, 1, 2] * 10))))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("draw", [performance.class_decision_curve, performance.class_risks, performance.confusion])
def test_200_classes_do_not_crowd_a_figure(draw):
    assert len(texts(draw(sample([f"class {number}" for number in range(200)], list(range(200)) * 3)))) < 40


def test_the_class_tables_count_from_the_true_class():
    guesses = np.eye(3)[[0, 1, 1, 1, 0, 1]]
    found = sample(["a", "b", "c"], [0, 0, 0, 1, 2, 2], guesses)
    assert tables.classes(SimpleNamespace(shown=found)).rows[0] == ["a", "3", "0.50", "33%", "50%"]
    assert tables.confusions(SimpleNamespace(shown=found)).rows[0] == ["a", "b", "2", "67%"]


def test_mistakes_come_worst_first_and_one_for_each_group():
    risks = np.array([0.7, 0.9, 0.8, 0.99, 0.25])
    found = sample(["no", "yes"], [0, 0, 0, 1, 1], np.c_[1 - risks, risks], groups=[0, 1, 1, 2, 3])
    assert [(one.id, one.predicted) for one in most_confident(found)] == [("id1", "yes"), ("id4", "no"), ("id0", "yes")]


def test_settings_are_compared_within_the_winning_learner(finished):
    run, rng = StoredRun.read(RunFolder(finished.path)), np.random.default_rng(0)
    probe = {"method": "probe", "model": "test_resnet", "penalty": rng.random(30), "focus": 0.5}
    other = {"method": "finetune", "model": "test_resnet", "lr": rng.random(30)}
    trials = pd.concat([pd.DataFrame(probe), pd.DataFrame(other)], ignore_index=True)
    trials = trials.assign(state="dropped", fold_0=trials["penalty"].fillna(-1))
    found = comparisons.influences(replace(run, trials=trials))
    assert {name: share > chance for name, (share, chance) in found.items()} == {
        "method and model": True,
        "penalty": True,
    }
    assert comparisons.settings(run) is None  # six trials tell nothing
