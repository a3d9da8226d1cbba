"""Whole runs with each metric and with two and three classes. Every figure is that of the model delivered."""

from typing import get_args

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference

import foldwise
from foldwise.settings import MetricName
from foldwise.targets.metrics import OF_CLASSES


def by_scikit_learn(metric, truth, table):
    columns = table.filter(regex="^p_")
    names = [name.removeprefix("p_") for name in columns]
    if metric in ("auroc", "average_precision"):
        one = reference.roc_auc_score if metric == "auroc" else reference.average_precision_score
        return np.mean([one(truth == name, table[f"p_{name}"]) for name in (names[1:] if len(names) == 2 else names)])
    if metric == "log_loss":
        return reference.log_loss(truth, columns, labels=names)
    return getattr(reference, f"{metric}_score")(truth, table["predicted"])


@pytest.mark.parametrize(
    ("metric", "label"),
    [
        *((metric, "site") for metric in get_args(MetricName) if metric in OF_CLASSES),
        ("average_precision", "diagnosis"),
    ],
)
def test_the_test_score_is_that_of_what_predict_gives(images, tiny, tmp_path, metric, label):
    options = tiny | {"trials": 3, "label": label, "metric": metric, "test": images / "test.csv"}
    run = foldwise.tune(images / "development.csv", tmp_path, True, **options)
    truth = pd.read_csv(images / "test.csv")[label]
    assert run.test.value == pytest.approx(by_scikit_learn(metric, truth, run.predict(images / "test.csv")), abs=2e-3)
    assert run.estimate.low < run.estimate.value < run.estimate.high
    assert f"Estimated {run.result.measure.title}" in (tmp_path / "report.html").read_text()


def test_the_nested_estimate_is_taken_at_the_threshold_and_says_so(images, tiny, tmp_path):
    options = tiny | {"trials": 1, "metric": "accuracy", "nested": 3, "test": images / "test.csv"}
    usual, lax = (
        foldwise.tune(images / "development.csv", tmp_path, True, sensitivity=aim, **options).result for aim in (0.3, 1)
    )
    assert lax.nested.value < usual.nested.value - 0.15
    assert np.ptp([lax.estimate.value, lax.nested.value, lax.test.value]) < 0.15
    assert f"accuracy at the threshold of {lax.threshold:.3g}" in repr(foldwise.load(tmp_path))
