from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from foldwise.files import Asset, digest
from foldwise.methods import linear
from foldwise.methods.probe import Probe
from foldwise.search.fits import Fit
from foldwise.targets import target_of
from foldwise.targets.variables import Variable, Variables
from foldwise.vision.assets import Block, CaseFile
from foldwise.vision.head import pooled_logits

PARAMS = {"penalty": 10.0, "focus": 0.0, "pooling": "all", "depth": 3}


def probe_on(folder, x, target, sizes=None, blocks=None):
    file, n = Asset(folder / f"{digest(x.tobytes())}.npy", digest(x.tobytes())), len(x if sizes is None else sizes)
    np.save(file.origin, x.astype(np.float32))
    return Probe(
        CaseFile(file, np.arange(n), sizes), blocks or (Block(0, "output", x.shape[1]),), target, Variables.none(n)
    )


def problem(folder, n_classes, width, blocks=None):
    rng, labels = np.random.default_rng(0), np.r_[np.arange(90) % n_classes, np.zeros(30, int)]
    x = rng.normal(size=(120, width)) + rng.normal(size=(120, 1)) + rng.normal(size=(n_classes, width))[labels] / 3
    x = (x * rng.uniform(1, 3, width) + 5).astype(np.float32)
    fit = Fit(PARAMS, np.arange(20, 120), labels[20:], np.arange(20), 0, keep=True)
    return x, probe_on(folder, x, target_of("abc"[:n_classes]), blocks=blocks), fit


@pytest.mark.parametrize("balanced", [False, True])
@pytest.mark.parametrize(("n_classes", "width"), [(2, 10), (3, 200)])
def test_the_head_is_scikit_learns_logistic_regression(tmp_path, n_classes, width, balanced):
    x, probe, fit = problem(tmp_path, n_classes, width)
    outcome = replace(probe, balanced=balanced)(fit, "cpu")
    strength = (2 if n_classes == 2 else 1) / 10  # scikit-learn fits one vector for two classes, not two halves
    model = LogisticRegression(C=strength, tol=1e-8, class_weight="balanced" if balanced else None)
    expected = make_pipeline(StandardScaler(), model).fit(x[fit.train], fit.labels).predict_proba(x[fit.predict])
    assert outcome.probabilities == pytest.approx(expected, abs=0.005)


def test_a_measurements_head_is_ridge_regression_in_any_units(tmp_path):
    x, _, fit = problem(tmp_path, 2, 10)
    values = 3e4 + 500 * (x[:, 0] - x[:, 1] + np.random.default_rng(0).normal(size=120)).astype(float)
    found = probe_on(tmp_path, x, target_of("y", "regression"))(replace(fit, labels=values[20:]), "cpu")
    expected = make_pipeline(StandardScaler(), Ridge(alpha=20)).fit(x[20:], values[20:]).predict(x[:20])
    assert found.probabilities[:, 0] == pytest.approx(expected, abs=0.005 * values.std())


def test_each_of_several_labels_is_learned_as_two_classes_would_be(tmp_path):
    x, binary, fit = problem(tmp_path, 2, 10)
    labels = np.column_stack([fit.labels, x[20:, 3] > 5, np.where(np.arange(100) < 50, -1, 1 - fit.labels)])
    found = replace(binary, target=target_of("abc", "multilabel"))(replace(fit, labels=labels), "cpu").probabilities
    assert found[:, 0] == pytest.approx(binary(fit, "cpu").probabilities[:, 1], abs=0.005)
    assert np.corrcoef(found[:, 0], found[:, 2])[0, 1] < -0.5


def test_past_the_exact_size_the_main_axes_give_nearly_the_same_head(tmp_path, monkeypatch):
    x, probe, fit = problem(tmp_path, 2, 60)
    exact = probe(fit, "cpu").probabilities
    monkeypatch.setattr(linear, "_EXACT", 50)
    monkeypatch.setattr(linear, "_RANK", 50)
    assert probe_on(tmp_path, x + 1, probe.target)(fit, "cpu").probabilities == pytest.approx(exact, abs=0.08)


def test_scaling_and_imputing_are_learned_from_the_training_rows_alone(tmp_path):
    x, probe, fit = problem(tmp_path, 2, 10)
    ages = np.where(np.arange(120) % 7, x[:, 0], np.nan)[:, None].astype(float)
    heads = []
    for _ in range(2):
        variables = Variables((Variable(name="age"),), ages.copy())
        heads.append(replace(probe_on(tmp_path, x, probe.target), variables=variables)(fit, "cpu").model)
        x[:20] *= 1000
        ages[:20] *= 1000
    assert heads[0] == heads[1]


@pytest.mark.parametrize(
    "change", [{"penalty": 100.0}, {"focus": 1.0}, {"pooling": "max"}, {"pooling": "output"}, {"depth": 1}]
)
def test_each_setting_changes_the_head(tmp_path, change):
    blocks = Block(0, "output", 4), *(Block(depth, name, 2) for depth in (1, 2) for name in ("mean", "max"))
    _, probe, fit = problem(tmp_path, 2, 12, blocks)
    changed = probe(replace(fit, params=fit.params | change), "cpu")
    assert np.abs(changed.probabilities - probe(fit, "cpu").probabilities).max() > 0.01


@pytest.mark.parametrize(("pooling", "used"), [("centre", [0, 0, 1]), ("all", [1, 1, 0]), ("output", [1, 0, 0])])
def test_the_centre_has_a_probe_of_its_own(tmp_path, pooling, used):
    _, probe, fit = problem(tmp_path, 2, 6, (Block(0, "output", 2), Block(1, "std", 2), Block(1, "centre", 2)))
    head = probe.head(replace(fit, params=fit.params | {"pooling": pooling}))
    assert head.weight.any(axis=0).tolist() == np.repeat(used, 2).tolist()


def test_attention_is_fitted_as_it_is_served_and_with_its_true_gradient():
    rng = np.random.default_rng(0)
    x, head, errors = rng.normal(size=(12, 5)), rng.normal(size=(5, 2)), rng.normal(size=(2, 4))
    term = linear.attending(x, np.full(4, 3))
    logits, back = term(head)
    assert pytest.approx(pooled_logits(x.reshape(4, 3, 5), head.T, "attention")) == logits.T
    expected = approx_fprime(head.ravel(), lambda flat: np.vdot(term(flat.reshape(5, 2))[0], errors))
    assert back(errors).ravel() == pytest.approx(expected, abs=1e-4)


def test_a_sign_in_one_of_many_tiles_is_found_better_by_maximum_and_attention_than_by_the_mean(tmp_path):
    rng, labels, sizes = np.random.default_rng(0), np.arange(400) % 2, np.full(400, 30)
    x = rng.normal(size=(400, 30, 4))
    x[labels == 1, 0, 0] += 5
    probe = probe_on(tmp_path, x.reshape(-1, 4), target_of("ab"), sizes)
    fits = (
        Fit(PARAMS | {"penalty": 0.1, "bag": bag}, np.arange(200), labels[:200], np.arange(200, 400), 0)
        for bag in ("mean", "max", "attention")
    )
    mean, maximum, attention = (roc_auc_score(labels[200:], probe(fit, "cpu").probabilities[:, 1]) for fit in fits)
    assert min(maximum, attention) > mean + 0.1
