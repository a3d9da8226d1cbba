"""Classes in an order, such as the grades of a disease."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foldwise.arrays import Floats, Ints, Labels, Tensors, like
from foldwise.errors import joined
from foldwise.stats.folds import Fold, pool
from foldwise.stats.metric import Metric
from foldwise.targets.classes import Classes
from foldwise.targets.metrics import KAPPA, OF_CLASSES, expected_grades, grade_cuts
from foldwise.targets.rules import Goal, Rule
from foldwise.targets.target import Objective, Remark

_BEYOND_TREND = 0.4
"""How freely the log odds may depart from a straight line over the grades: 0 not at all, 1 as with classes."""


@dataclass(frozen=True)
class GradeRule(Rule):
    cuts: tuple[float, ...] = ()
    """The expected grade from which each grade but the first is predicted. With none, the likeliest is."""

    def decide(self, probabilities: Floats) -> Labels:
        if not self.cuts:
            return super().decide(probabilities)
        return np.searchsorted(self.cuts, expected_grades(probabilities), side="right")


class Grades(Classes):
    """An adjacent-category model: one score raises the odds of every grade against the one below it."""

    task = "ordinal"
    rule_type = GradeRule
    every_stratum = False

    def remarks(self) -> list[Remark]:
        return [Remark(f"The grades, from the lowest, are {joined(self.classes)}.", "--classes gives another order.")]

    @cached_property
    def _mixing(self) -> Floats:
        trend = np.arange(len(self.classes)) - (len(self.classes) - 1) / 2
        along = np.outer(trend, trend) / (trend @ trend)
        return (along + _BEYOND_TREND * (np.eye(len(trend)) - along)).astype(np.float32)

    def loss(self, logits: Tensors, goals: Tensors) -> Tensors:
        return super().loss(logits @ like(self._mixing, logits), goals)

    def objective(self, labels: Labels, balanced: bool) -> Objective:
        plain = super().objective(labels, balanced)

        def evaluate(logits: Floats) -> tuple[float, Floats]:
            value, errors = plain.evaluate(self._mixing @ logits)
            return value, self._mixing @ errors

        return Objective(evaluate, np.linalg.solve(self._mixing, plain.start), plain.curvature)

    def link(self, logits: Tensors) -> Tensors:
        return super().link(logits @ like(self._mixing, logits))

    @property
    def metrics(self) -> Mapping[str, Metric]:
        return {KAPPA.name: KAPPA, **OF_CLASSES}

    def learn_rule(self, folds: Sequence[Fold], goal: Goal) -> Rule:
        """Kappa is highest when each grade is predicted about as often as it occurs."""
        calibration, cases = super().learn_rule(folds, goal).calibration, pool(folds)
        if goal.metric.judges == "decisions" and goal.metric is not KAPPA:
            return GradeRule(calibration)
        cuts = grade_cuts(expected_grades(calibration(cases.probabilities)), cases)
        return GradeRule(calibration, cuts=tuple(cuts.tolist()))

    def errors(self, fold: Fold) -> tuple[Floats, Ints]:
        """The furthest off are the worst."""
        steps = np.abs(fold.predicted - fold.labels)
        return (steps + super().errors(fold)[0]) * (steps > 0), fold.predicted

    @property
    def title(self) -> str:
        return f"{len(self.classes):,} grades"

    @property
    def loss_name(self) -> str:
        return "the cross-entropy of an adjacent-category ordinal model, with damped departures from a linear trend"

    def decision_sentence(self, rule: Rule, goal: Goal) -> str:
        if isinstance(rule, GradeRule) and rule.cuts:
            return (
                "The predicted grade came from cut points on the expected grade, placed so that each grade was "
                "predicted as often as it occurred among the winner's validation predictions."
            )
        return "The predicted grade was the one with the highest probability."
