"""A model of the clinical variables alone: linear in each, with bends in the numbers. Needs no torch."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from optuna.distributions import BaseDistribution, FloatDistribution

from foldwise.methods.linear import plain, solve, variable_axes
from foldwise.methods.method import Method, Work
from foldwise.runs.record import Settings
from foldwise.search.fits import Fit, Learner, Outcome, Params
from foldwise.targets import Target
from foldwise.targets.variables import CURVATURE, Variables
from foldwise.vision.assets import Backbone
from foldwise.vision.head import Head


def shrinkage(variables: Variables) -> float:
    """The usual penalty. The more variables there are, the less is expected of each."""
    return 2.0 + len(variables.known)


class Covariates(Method):
    name, version, role = "covariates", 1, None
    cheap = True
    default_model = "the clinical variables"
    ranges: ClassVar[Mapping[str, BaseDistribution]] = {
        "shrinkage": FloatDistribution(1e-3, 1e3, log=True),
        "curvature": FloatDistribution(0, 2),
    }
    limits: ClassVar[Mapping[str, tuple[float, float]]] = {"shrinkage": (1e-9, math.inf)}

    def default(self, weights: str) -> Params:
        return {"shrinkage": 1.0, "curvature": CURVATURE}

    async def prepare(self, backbone: Backbone | None, work: Work) -> Learner:
        return Regression(work.dataset.cases.target, work.dataset.variables, work.balanced)

    def title(self, model: str) -> str:
        return f"a penalised regression on {model}"

    def describe(self, settings: Settings, target: Target) -> Iterator[str]:
        yield (
            f"The regression minimised {target.loss_name}, with a quadratic penalty (shrinkage, as a multiple of the "
            "number of variables plus two) that was firmer on the bends of numbers (curvature)."
        )


@dataclass(frozen=True)
class Regression:
    """A `Learner`."""

    target: Target
    variables: Variables
    balanced: bool = False

    def __call__(self, fit: Fit, device: str) -> Outcome:
        encoding, axes = variable_axes(self.variables[fit.train], fit.params["curvature"])
        penalties = np.full(len(axes.variances), fit.params["shrinkage"] * shrinkage(self.variables) / len(fit.train))
        objective = self.target.objective(fit.labels, self.balanced)
        (solved,), bias = solve(objective, (plain(axes.coordinates), axes.variances, penalties))
        effects, shift = axes.unfold(solved)
        head = Head(np.empty((len(bias), 0)), bias + shift, "mean", encoding, effects, self.target.units(fit.labels))
        predictions = self.target.link(head(None, self.variables.values[fit.predict]))
        return Outcome(predictions.astype(np.float32), head.to_bytes() if fit.keep else None)
