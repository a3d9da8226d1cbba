"""A number for each case, in the user's units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldwise.arrays import Floats, Ints, Labels, Tensors, Texts
from foldwise.errors import UserError
from foldwise.stats.bootstrap import Estimate, proportion
from foldwise.stats.folds import Fold, pool
from foldwise.stats.metric import Metric
from foldwise.targets.binary import Binary
from foldwise.targets.metrics import OF_MEASUREMENTS
from foldwise.targets.rules import Goal, Rule
from foldwise.targets.target import Objective, Target

COVERAGE = 0.95
_STRATA = 5
_CURVATURE = 0.5
"""The weight of the squared error. With it, the penalties that suit classes suit measurements too."""
_STEEPEST = 2.0


@dataclass(frozen=True)
class MeasurementRule(Rule):
    slope: float = 1.0
    intercept: float = 0.0
    margin: float = 0.0
    """Half the width of the prediction interval."""
    median: float = 0.0
    """Of the labels that the rule was learned from: what one would predict with no model."""

    def calibrated(self, predictions: Tensors) -> Tensors:
        return self.slope * predictions + self.intercept

    def decide(self, probabilities: Floats) -> Labels:
        """For each case the ends of its prediction interval, and the median."""
        return np.column_stack(
            [probabilities + np.array([-self.margin, self.margin]), np.full(len(probabilities), self.median)]
        )


class Measurement(Target):
    task = "regression"
    rule_type = MeasurementRule
    mistake_detail = "Error"
    figures = ("agreement", "bland_altman", "residuals")
    tables = ("prediction_interval",)

    def encode(self, texts: Texts) -> Labels:
        return texts.astype(np.float64)

    def decode(self, labels: Labels) -> Texts:
        return labels

    def strata(self, labels: Labels) -> Ints:
        """Fifths, as far as ties allow."""
        cuts = np.quantile(labels, np.arange(1, _STRATA) / _STRATA, method="lower") if len(labels) else labels
        return np.searchsorted(cuts, labels, "left") + np.searchsorted(cuts, labels, "right")

    def counts(self, labels: Labels) -> Ints:
        return np.array([len(labels)])

    def units(self, labels: Labels) -> tuple[float, float]:
        return float(labels.mean()), float(labels.std()) or 1.0

    def goals(self, labels: Labels, smoothing: float, balanced: bool) -> Floats:
        """The standardised label and its square."""
        shift, scale = self.units(labels)
        return (((labels - shift) / scale)[:, None] ** [1, 2]).astype(np.float32)

    def loss(self, logits: Tensors, goals: Tensors) -> Tensors:
        return _CURVATURE / 2 * (logits[:, 0] ** 2 - 2 * logits[:, 0] * goals[:, 0] + goals[:, 1]).mean()

    def objective(self, labels: Labels, balanced: bool) -> Objective:
        wanted = self.goals(labels, 0, balanced)[:, 0]

        def evaluate(logits: Floats) -> tuple[float, Floats]:
            errors = logits - wanted
            return _CURVATURE / 2 * float(np.square(errors).mean(dtype=np.float64)), _CURVATURE / len(wanted) * errors

        return Objective(evaluate, np.zeros(1), _CURVATURE)

    def link(self, logits: Tensors) -> Tensors:
        return logits

    @property
    def metrics(self) -> Mapping[str, Metric]:
        return OF_MEASUREMENTS

    @property
    def tie_breaker(self) -> Metric:
        return OF_MEASUREMENTS["rmse"]

    @property
    def ranked(self) -> Target:
        return Binary(("below the median", "above the median"))

    def as_ranked(self, fold: Fold, development: Labels) -> Fold:
        median = np.median(development)
        above = fold.labels > median if median < development.max() else fold.labels >= median
        return replace(fold, labels=above.astype(np.int64), probabilities=fold.probabilities * [-1, 1], decisions=None)

    def baseline(self, fold: Fold) -> Fold:
        return replace(fold, probabilities=fold.predicted[:, 2:])

    def check(self, goal: Goal) -> None:
        if goal.sensitivity or goal.specificity:
            raise UserError("--sensitivity and --specificity need classes, and these labels are a measurement.")

    def learn_rule(self, folds: Sequence[Fold], goal: Goal) -> Rule:
        """A straight line undoes too much or too little shrinkage. Where nothing was learned, it is flat."""
        cases = pool(folds)
        rule = MeasurementRule(median=float(np.median(cases.labels)))
        if not goal.uncalibrated:
            slope = _fit_slope_within_folds(folds)
            centre = np.median if goal.metric.name == "mae" else np.mean
            intercept = float(centre(cases.labels - slope * cases.probabilities[:, 0].astype(np.float64)))
            rule = replace(rule, slope=slope, intercept=intercept)
        return self.fit_interval(rule, folds)

    def fit_interval(self, rule: Rule, folds: Sequence[Fold]) -> Rule:
        assert isinstance(rule, MeasurementRule)
        cases = pool(folds)
        errors = np.abs(cases.labels - rule.calibrated(cases.probabilities[:, 0].astype(np.float64)))
        return replace(rule, margin=_conformal(errors, cases.groups))

    def remove_offsets(self, folds: Sequence[Fold]) -> list[Fold]:
        slope = _fit_slope_within_folds(folds)
        return [
            replace(fold, probabilities=slope * (fold.probabilities - fold.probabilities.mean()) + fold.labels.mean())
            for fold in folds
        ]

    def find_constant_decisions(self, fold: Fold) -> list[str]:
        return [] if np.ptp(fold.probabilities) else [f"{fold.probabilities[0, 0]:.4g}"]

    def operating_point(self, folds: Sequence[Fold], seed: int) -> dict[str, Estimate | None]:
        cases = pool(folds)
        low, high, _ = cases.predicted.T
        return {"coverage": proportion((low <= cases.labels) & (cases.labels <= high), cases.groups, seed)}

    def columns(self, predictions: Floats) -> dict[str, Any]:
        return {"predicted": predictions[:, 0]}

    def read_columns(self, table: Mapping[str, Any]) -> Floats:
        return np.asarray(table["predicted"], np.float64)[:, None]

    def answers(self, predictions: Floats, rule: Rule) -> dict[str, Any]:
        low, high, _ = rule.decide(predictions).T
        return {**self.columns(predictions), "low": low, "high": high}

    def called(self, fold: Fold) -> Texts:
        return fold.probabilities[:, 0]

    def doubts(self, fold: Fold) -> Floats:
        """Its error."""
        return self.errors(fold)[0]

    def errors(self, fold: Fold) -> tuple[Floats, Ints]:
        return np.abs(fold.probabilities[:, 0] - fold.labels), np.zeros(len(fold.rows), np.int64)

    def mistake(self, case: Fold, output: int) -> tuple[str, str, str]:
        true, predicted = case.labels[0], case.probabilities[0, 0]
        return f"{true:.4g}", f"{predicted:.4g}", f"{predicted - true:+.4g}"

    @property
    def title(self) -> str:
        return f"the measurement “{self.classes[0]}”"

    @property
    def loss_name(self) -> str:
        return "the squared error"

    def describe(self, counts: Mapping[str, int], most: int = 10) -> str:
        return self.title

    def calibration_sentence(self, rule: Rule, metric: Metric) -> str:
        assert isinstance(rule, MeasurementRule)
        if (rule.slope, rule.intercept) == (1, 0):
            return f"Predictions were not recalibrated, since that worsened the cross-fitted {metric.title}."
        return "Predictions were recalibrated by a straight line, fitted to the winner's validation predictions."

    def decision_sentence(self, rule: Rule, goal: Goal) -> str:
        assert isinstance(rule, MeasurementRule)
        return (
            f"The {COVERAGE:.0%} prediction interval was the prediction \N{PLUS-MINUS SIGN} {rule.margin:.4g}: a "
            "conformal quantile of the winner's absolute validation errors, in which every group had the same weight."
        )


def _fit_slope_within_folds(folds: Sequence[Fold]) -> float:
    """A fold's mean prediction is about the mean of the other folds' labels, and so opposes its own."""
    centred = np.concatenate([fold.probabilities[:, 0] - fold.probabilities.mean() for fold in folds if len(fold.rows)])
    labels = pool(folds).labels
    return float(np.clip(centred @ (labels - labels.mean()) / max(centred @ centred, 1e-300), 0, _STEEPEST))


def _conformal(errors: Floats, groups: Ints) -> float:
    """Hierarchical conformal prediction (Lee, Barber and Willett, 2023): a new group counts as one more, far out.

    Under 19 groups that quantile is infinite, and the largest error stands for it.
    """
    _, member, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.argsort(errors)
    reached = np.cumsum(1 / sizes[member[order]]) / (len(sizes) + 1)
    return float(errors[order[min(int(np.searchsorted(reached, COVERAGE - 1e-9)), len(order) - 1)]])
