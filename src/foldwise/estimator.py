"""`SearchCV`: the same search, nesting and estimate for any scikit-learn classifier or regressor. Imports no torch."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from optuna.distributions import BaseDistribution
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_regressor
from sklearn.utils import ClassifierTags, Tags, check_random_state, get_tags, indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d

from foldwise.errors import UserError, listing
from foldwise.runs.audit import audit
from foldwise.runs.local import LocalPool, cores
from foldwise.runs.pool import Pool, complete
from foldwise.runs.runner import Runner
from foldwise.search.assess import assess
from foldwise.search.final import Searches
from foldwise.search.scikit import Choices, ScikitLearner, SharedLearner, probabilities_of
from foldwise.search.search import trials_table
from foldwise.settings import SearchOptions
from foldwise.stats.folds import Fold
from foldwise.targets import METRICS, Cases, target_of

_SCIKIT_NAMES: dict[str | None, str] = {"roc_auc": "auroc", "roc_auc_ovr": "auroc"}
_SCIKIT_NAMES |= {"neg_mean_absolute_error": "mae", "neg_root_mean_squared_error": "rmse"}


def _delegates(method: str) -> Callable[["SearchCV"], bool]:
    return lambda search: hasattr(getattr(search, "best_estimator_", search.estimator), method)


class SearchCV(MetaEstimatorMixin, BaseEstimator):
    """Tune a classifier, regressor or pipeline, and estimate its score on new cases with a correction for the tuning.

    Parameters
    ----------
    estimator : a classifier, regressor or pipeline
        Everything that learns from data belongs inside it. Its own settings are a race's default recipe.
    param_distributions : dict
        From parameter names to Optuna distributions, or to lists of choices.
    n_trials, protocol, repeats, sampler, lookahead
        As `--trials` and the options of the same names.
    cv, outer_cv : int
        As `--folds` and `--nested`.
    scoring : str or None
        For a classifier "auroc" (the default), "accuracy", "balanced_accuracy", "average_precision" or "log_loss".
        For a regressor "mae" (the default), "rmse" or "r2". Lower is better for log_loss, mae and rmse.
    learning_curve : bool
        Also fit the winner on parts of the data, to carry the estimate on to all of it and to forecast more.
    n_jobs : int or None
        Worker processes; -1 for one on each core. None computes in this process.
    cluster : a Dask client or address, or None
    random_state : int, RandomState or None
        Also seeds any step of the estimator whose own `random_state` is None.

    Attributes
    ----------
    estimate_ : the score to report, with `value`, `low` and `high`
    best_score_ : the winning score, which is optimistic
    best_params_, best_estimator_ : the winner's settings, and its refit on all cases
    gain_ : what tuning gained over the estimator as given, in a race
    nested_, outer_folds_ : with `outer_cv`, the nested estimate and a table of its folds
    trials_ : a table of the trials
    learning_curve_ : with `learning_curve`, a table of scores and intervals by the number of cases
    n_fits_ : the number of fits, without those of the learning curve
    """

    def __init__(
        self,
        estimator: Any,
        param_distributions: Mapping[str, BaseDistribution | list[Any]],
        *,
        n_trials: int = 50,
        cv: int = 5,
        outer_cv: int | None = None,
        protocol: str = "race",
        scoring: str | None = None,
        repeats: int = 1,
        sampler: str = "tpe",
        lookahead: int | None = None,
        learning_curve: bool = False,
        n_jobs: int | None = None,
        cluster: Any = None,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.param_distributions = param_distributions
        self.n_trials = n_trials
        self.cv = cv
        self.outer_cv = outer_cv
        self.protocol = protocol
        self.scoring = scoring
        self.repeats = repeats
        self.sampler = sampler
        self.lookahead = lookahead
        self.learning_curve = learning_curve
        self.n_jobs = n_jobs
        self.cluster = cluster
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None, sites: Any = None) -> Self:
        """`groups` stay on one side of every split. With `sites`, one site is held out at a time."""
        if y is None:
            raise UserError("SearchCV requires y to be passed, but the target y is None.")
        X, y, groups, sites = indexable(X, y, groups, sites)
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        if is_regressor(self.estimator):
            classes, labels, target = None, y.astype(np.float64), target_of(["y"], "regression")
        else:
            check_classification_targets(y)
            classes, labels = np.unique(y, return_inverse=True)
            if len(classes) < 2:
                raise UserError("y has only one class. A classifier needs at least two.")
            target = target_of(list(map(str, classes)))
        rows, options = np.arange(len(y)), self._options()
        members = rows if groups is None else pd.factorize(_complete(groups, "groups"))[0]
        blocks = None if sites is None else _complete(sites, "sites").astype(str)
        cases = Cases(rows, labels, members, target, blocks)
        searches = Searches(cases, None, options, sites is not None, calibrates=False)
        choices = Choices(self.estimator, self.param_distributions)
        with self._workers(ScikitLearner(choices, X, classes, searches.plan.metric)) as runner:
            models = complete(searches.run([choices.arm()], runner, keep=True))
        audit(models, runner.store, members)

        assessed = assess(models, as_trained=True)
        search = assessed.search
        self.best_estimator_, self._metric = models.main.members[0].outcome.model, searches.plan.metric.name
        self._classes = classes
        self.best_params_, self.best_score_ = choices.decode(search.winner.params), search.winning_score
        self.estimate_, self.gain_, self.nested_ = assessed.estimate, assessed.gain, assessed.nested_estimate
        self.trials_, self.n_fits_ = trials_table(search, choices.decode), len(models.keys)
        self.learning_curve_ = pd.DataFrame(map(dict, assessed.learning_curve or ()))
        self.outer_folds_ = pd.DataFrame(
            {"score": fold.score, "winning_score": fold.winning_score} | choices.decode(fold.best_params)
            for fold in (assessed.nested.folds if assessed.nested else ())
        )
        return self

    @property
    def classes_(self) -> Any:
        return self.best_estimator_.classes_

    @property
    def n_features_in_(self) -> int:
        return self.best_estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> Any:
        return self.best_estimator_.feature_names_in_

    def predict(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.best_estimator_.predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """By the metric that was tuned for. Larger is better in scikit-learn, so a loss comes with a minus."""
        check_is_fitted(self)
        metric, y = METRICS[self._metric], column_or_1d(y)
        probabilities = probabilities_of(self.best_estimator_, X, self._classes, metric)
        check_consistent_length(probabilities, y, sample_weight)
        if self._classes is not None and not (known := np.isin(y, self._classes)).all():
            raise UserError(f"y has classes that `fit` did not see: {listing(np.unique(y[~known]))}.")
        rows, labels = (
            np.arange(len(y)),
            y.astype(np.float64) if self._classes is None else np.searchsorted(self._classes, y),
        )
        weights = np.ones(len(y)) if sample_weight is None else np.asarray(sample_weight, float)
        scorer = metric.scorer(Fold(rows, labels, rows, probabilities))
        return metric.sign * float(scorer(weights[:, None])[0])

    @available_if(_delegates("predict_proba"))
    def predict_proba(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.best_estimator_.predict_proba(X)

    @available_if(_delegates("decision_function"))
    def decision_function(self, X: Any) -> Any:
        check_is_fitted(self)
        return self.best_estimator_.decision_function(X)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = deepcopy(inner.input_tags)
        tags.target_tags.required = True
        if inner.estimator_type == "regressor":
            tags.estimator_type, tags.regressor_tags = "regressor", deepcopy(inner.regressor_tags)
        else:
            multi_class = not inner.classifier_tags or inner.classifier_tags.multi_class
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_class=multi_class)
        return tags

    def _options(self) -> SearchOptions:
        seed = self.random_state
        shared = {name: getattr(self, name) for name in ("protocol", "repeats", "sampler", "lookahead")}
        return SearchOptions.gather(
            trials=self.n_trials,
            folds=self.cv,
            nested=self.outer_cv,
            learning_curve="on" if self.learning_curve else "off",
            metric=_SCIKIT_NAMES.get(self.scoring, self.scoring),
            seed=int(seed if isinstance(seed, int | np.integer) else check_random_state(seed).randint(2**31 - 1)),
            **shared,
        )

    @contextmanager
    def _workers(self, learner: ScikitLearner) -> Iterator[Runner]:
        if self.cluster is None and self.n_jobs in (None, 1):
            yield Runner(learner, Pool())
            return
        if self.cluster is None:
            assert self.n_jobs is not None
            pool: Pool = LocalPool(max(1, self.n_jobs if self.n_jobs > 0 else cores() + 1 + self.n_jobs))
        else:
            from foldwise.runs.cluster import ClusterPool

            pool = ClusterPool(self.cluster)
        with tempfile.TemporaryDirectory() as folder, closing(pool):
            shared = SharedLearner.of(learner, Path(folder))
            pool.share(shared.file)
            yield Runner(shared, pool)


def _complete(values: Any, name: str) -> Any:
    values = column_or_1d(values)
    if (empty := np.flatnonzero(pd.isna(values))).size:
        raise UserError(f"`{name}` is missing for {empty.size} case(s), the first at position {empty[0]}.")
    return values
