import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from optuna.distributions import FloatDistribution, IntDistribution
from sklearn import config_context
from sklearn.datasets import make_classification
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import get_scorer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from foldwise import SearchCV, UserError

C = {"C": FloatDistribution(1e-3, 1e2, log=True)}
X, Y = make_classification(n_samples=90, n_features=8, class_sep=1.5, random_state=0)


@parametrize_with_checks([SearchCV(LogisticRegression(), C, n_trials=2, cv=2)])
def test_scikit_learns_estimator_checks(estimator, check):
    check(estimator)


def test_it_imports_no_torch():
    script = (
        "import sys, foldwise; from sklearn.svm import SVC\n"
        "foldwise.SearchCV(SVC(), {'C': [1, 2]}, n_trials=2, cv=2).fit([[0], [1]] * 4, [0, 1] * 4)\n"
        "assert not {'torch', 'pydicom'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_gene_selection_inside_the_folds_finds_nothing_in_noise():
    rng = np.random.default_rng(0)
    steps = [("fill", SimpleImputer()), ("select", SelectKBest()), ("clf", LogisticRegression())]
    search = SearchCV(
        Pipeline(steps), {"select__k": IntDistribution(5, 50)}, n_trials=3, cv=3, outer_cv=3, random_state=0
    )
    found = []
    for genes in rng.normal(size=(8, 60, 1000)):
        genes[rng.random(genes.shape) < 0.02] = np.nan
        search.fit(genes, np.arange(60) % 2)
        found.append([search.estimate_.value, search.nested_.value])
    assert np.mean(found, axis=0) == pytest.approx(0.5, abs=0.1)  # selecting genes first would give over 0.9
    assert search.outer_folds_["score"].mean() == pytest.approx(search.nested_.value)
    assert search.outer_folds_["select__k"].between(5, 50).all()


def test_groups_keep_a_patients_copies_from_inflating_the_estimate():
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(40), 4)
    copies, labels = rng.normal(size=(40, 5))[patients], patients % 2
    search = SearchCV(KNeighborsClassifier(1), {"n_neighbors": [1, 3]}, n_trials=3, random_state=0)
    assert search.fit(copies, labels).estimate_.value > 0.9
    assert search.fit(copies, labels, groups=[f"p{n}" for n in patients]).estimate_.low < 0.5


def test_choices_may_be_objects_and_workers_change_nothing():
    pipeline = Pipeline([("scale", "passthrough"), ("clf", DecisionTreeClassifier(max_features=2))])
    space = {"scale": [StandardScaler(), MinMaxScaler()], "clf__max_depth": IntDistribution(1, 5)}
    table, names = pd.DataFrame(X).add_prefix("x"), np.array(["no", "yes"])[Y]
    one, two = (SearchCV(pipeline, space, n_trials=8, n_jobs=n, random_state=1).fit(table, names) for n in (None, 2))
    assert one.estimate_ == two.estimate_
    assert np.array_equal(one.predict(table), two.predict(table))
    assert one.best_params_.keys() == space.keys()
    assert one.trials_.loc[0, "scale"] == "passthrough"
    assert not hasattr(space["scale"][0], "mean_")


def test_scikit_learns_configuration_reaches_the_fits():
    pipeline = Pipeline([("scale", StandardScaler()), ("clf", LogisticRegression())])
    with config_context(transform_output="pandas"):
        search = SearchCV(pipeline, {"clf__C": [1]}, n_trials=1).fit(pd.DataFrame(X).add_prefix("gene"), Y)
    assert search.best_estimator_["clf"].feature_names_in_[0] == "gene0"


def test_margins_and_kernels_serve_as_well_as_probabilities():
    assert SearchCV(SVC(kernel="precomputed"), C, n_trials=3, random_state=0).fit(X @ X.T, Y).estimate_.value > 0.85
    with pytest.raises(UserError, match="no predict_proba"):
        SearchCV(RidgeClassifier(), {"alpha": [1, 2]}, scoring="log_loss").fit(X, Y)


@pytest.mark.parametrize(
    ("space", "groups", "message"),
    [({"K": [1]}, None, "no parameter K"), ({"C": 1.0}, None, "list of choices"), (C, [None] * 90, "missing for 90")],
)
def test_mistakes_are_named(space, groups, message):
    with pytest.raises(UserError, match=message):
        SearchCV(LogisticRegression(), space).fit(X, Y, groups=groups)


@pytest.mark.parametrize(
    ("scoring", "reference"),
    [
        ("auroc", "roc_auc"),
        ("log_loss", "neg_log_loss"),
        *((name, name) for name in ("accuracy", "balanced_accuracy", "average_precision")),
    ],
)
def test_score_is_by_the_metric_that_was_tuned_for(scoring, reference):
    x, y = make_classification(200, weights=[0.8], flip_y=0.2, random_state=0)
    search = SearchCV(LogisticRegression(), {"C": [0.1, 1.0]}, n_trials=2, scoring=scoring, random_state=0).fit(
        x[:120], y[:120]
    )
    assert search.score(x[120:], y[120:]) == pytest.approx(get_scorer(reference)(search, x[120:], y[120:]))


@pytest.mark.parametrize(("scoring", "sign"), [(None, -1), ("rmse", -1), ("r2", 1)])
def test_a_regressor_is_tuned_and_its_estimate_holds_on_new_cases(scoring, sign):
    from sklearn.base import is_regressor
    from sklearn.linear_model import Ridge

    rng = np.random.default_rng(0)
    X = rng.normal(size=(2200, 20))
    y = 100 + 10 * X[:, 0] + 5 * rng.normal(size=2200)
    search = SearchCV(
        Ridge(alpha=1e4), {"alpha": FloatDistribution(0.1, 1e4, log=True)}, n_trials=12, scoring=scoring, random_state=0
    )
    search.fit(X[:200], y[:200], groups=np.arange(200) // 2)
    assert is_regressor(search) and search.best_params_["alpha"] < 100 and not hasattr(search, "classes_")
    assert search.estimate_.low < sign * search.score(X[200:], y[200:]) < search.estimate_.high


def test_a_learning_curve_is_measured_on_request():
    plain, curved = (
        SearchCV(LogisticRegression(), C, n_trials=3, learning_curve=asked, random_state=0).fit(X, Y)
        for asked in (False, True)
    )
    assert plain.learning_curve_.empty and (plain.best_params_, plain.n_fits_) == (curved.best_params_, curved.n_fits_)
    table = curved.learning_curve_.set_index("n")
    assert table["forecast"].to_dict() == {n: n > 90 for n in (18, 36, 72, 90, 180, 360)}
    assert table.loc[90, "value"] == pytest.approx(curved.estimate_.value)
