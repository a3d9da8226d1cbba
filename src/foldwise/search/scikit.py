"""Any scikit-learn classifier or regressor as a `Learner`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from scipy.special import softmax
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.utils import _safe_indexing, get_tags

from foldwise.arrays import Floats, Ints
from foldwise.errors import UserError, listing
from foldwise.files import Asset, digest
from foldwise.search.fits import Fit, Outcome, Params
from foldwise.search.space import Arm
from foldwise.stats.metric import Metric


class Choices:
    """An estimator with its ranges. A trial holds a choice's position, since the choice may be any object."""

    def __init__(self, estimator: Any, distributions: Mapping[str, Any]) -> None:
        self.estimator, self._own = estimator, estimator.get_params()
        self._lists: dict[str, list[Any]] = {}
        self._ranges: dict[str, BaseDistribution] = {}
        for name, values in distributions.items():
            if isinstance(values, CategoricalDistribution | list | tuple | range | np.ndarray):
                self._lists[name] = list(values.choices if isinstance(values, CategoricalDistribution) else values)
                self._ranges[name] = CategoricalDistribution(range(len(self._lists[name])))
            elif isinstance(values, FloatDistribution | IntDistribution):
                self._ranges[name] = values
            else:
                raise UserError(f"{name} needs an Optuna distribution or a list of choices, not {values!r}.")
        # A name below a step that is itself a choice may exist only once that is chosen.
        steps = tuple(f"{name}__" for name in self._lists)
        if unknown := [name for name in self._ranges if name not in self._own and not name.startswith(steps)]:
            raise UserError(f"The estimator has no parameter {listing(unknown)}. It has {listing(self._own, 40)}.")

    def arm(self) -> Arm:
        """The default is the estimator as given. Where that lies outside a range, the trial leaves the name out."""
        default: Params = {}
        for name, values in self._ranges.items():
            own = self._own.get(name)
            if name in self._lists:
                if repr(own) in (written := list(map(repr, self._lists[name]))):
                    default[name] = written.index(repr(own))
            elif isinstance(own, Real) and _within(float(own), values):
                default[name] = values.to_external_repr(float(own))
        return Arm(self._ranges, default)

    def decode(self, params: Params) -> dict[str, Any]:
        """A trial's settings as the estimator takes them."""
        chosen = {name: self._lists[name][value] if name in self._lists else value for name, value in params.items()}
        return {name: self._own[name] for name in self._ranges if name in self._own} | chosen


def _within(value: float, values: BaseDistribution) -> bool:
    assert isinstance(values, FloatDistribution | IntDistribution)
    return values.low <= value <= values.high and (values.step is None or (value - values.low) % values.step == 0)


@dataclass(frozen=True)
class ScikitLearner:
    choices: Choices
    X: Any
    classes: Any
    metric: Metric
    config: dict[str, Any] = field(default_factory=get_config)
    """scikit-learn's settings belong to the caller's thread, and fits run in another."""

    def __call__(self, fit: Fit, device: str) -> Outcome:
        with config_context(**self.config):
            return self._fit(fit)

    def _fit(self, fit: Fit) -> Outcome:
        model = clone(self.choices.estimator).set_params(**clone(self.choices.decode(fit.params), safe=False))
        unseeded = [
            name for name, value in model.get_params().items() if name.endswith("random_state") and value is None
        ]
        model.set_params(**dict.fromkeys(unseeded, fit.seed))
        try:
            model.fit(
                self._take(model, fit.train, fit.train),
                fit.labels if self.classes is None else self.classes[fit.labels],
            )
        except (FloatingPointError, np.linalg.LinAlgError):
            return Outcome(None)
        probabilities: Floats = np.empty((0, 1 if self.classes is None else len(self.classes)))
        if len(fit.predict):
            probabilities = probabilities_of(
                model, self._take(model, fit.predict, fit.train), self.classes, self.metric
            )
        if not np.isfinite(probabilities).all():
            return Outcome(None)
        return Outcome(probabilities, model if fit.keep else None)

    def _take(self, model: Any, rows: Ints, train: Ints) -> Any:
        taken = _safe_indexing(self.X, rows)
        return _safe_indexing(taken, train, axis=1) if get_tags(model).input_tags.pairwise else taken


def probabilities_of(model: Any, X: Any, classes: Any, metric: Metric) -> Floats:
    """What the metric needs of a fitted classifier, in the form of probabilities. A regressor has no classes."""
    if classes is None:
        return np.asarray(model.predict(X), np.float64).reshape(-1, 1)
    if hasattr(model, "predict_proba"):
        return model.predict_proba(X)
    if metric.judges == "probabilities":
        raise UserError(f"{type(model).__name__} has no predict_proba, which {metric.title} needs.")
    if not hasattr(model, "decision_function") or metric.judges == "decisions":
        return (model.predict(X)[:, None] == classes).astype(np.float64)
    margins = np.arcsinh(model.decision_function(X))  # keeps large margins from all becoming a probability of 1
    return softmax(np.c_[np.zeros(len(margins)), margins] if margins.ndim == 1 else margins, axis=1)


@dataclass(frozen=True)
class SharedLearner:
    """A learner whose data reach each worker once, and not with every fit."""

    file: Asset

    @classmethod
    def of(cls, learner: ScikitLearner, folder: Path) -> "SharedLearner":
        file = Asset(folder / "learner.pickle", digest(str(folder)))
        file.origin.write_bytes(cloudpickle.dumps(learner))
        return cls(file)

    def __call__(self, fit: Fit, device: str) -> Outcome:
        return _load(self.file)(fit, device)


@lru_cache(maxsize=1)
def _load(file: Asset) -> ScikitLearner:
    return cloudpickle.loads(file.path.read_bytes())
