"""One of several classes for each case."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from foldwise.arrays import Floats, Ints, Labels, Tensors, Texts
from foldwise.stats.calibration import Calibration, log_softmax, softmax
from foldwise.stats.folds import Fold, pool
from foldwise.stats.metric import Metric
from foldwise.targets.metrics import OF_CLASSES
from foldwise.targets.rules import Goal, Rule
from foldwise.targets.target import Objective, Target


class Classes(Target):
    task = "classes"
    every_stratum: ClassVar[bool] = True
    figures: ClassVar[tuple[str, ...]] = (
        *("class_roc", "class_precision_recall", "confidence_calibration"),
        *("class_risks", "class_decision_curve", "confusion"),
    )
    tables: ClassVar[tuple[str, ...]] = ("classes", "confusions")

    def encode(self, texts: Texts) -> Labels:
        numbers = {name: number for number, name in enumerate(self.classes)}
        return np.array([numbers[text] for text in texts], np.int64)

    def decode(self, labels: Labels) -> Texts:
        return np.array(self.classes, object)[labels]

    def strata(self, labels: Labels) -> Ints:
        return labels

    def counts(self, labels: Labels) -> Ints:
        return np.bincount(labels, minlength=len(self.classes))

    def goals(self, labels: Labels, smoothing: float, balanced: bool) -> Floats:
        goals = np.full((len(labels), len(self.classes)), smoothing / len(self.classes), np.float32)
        goals[np.arange(len(labels)), labels] += 1 - smoothing
        if balanced:
            counts = np.bincount(labels)
            goals *= len(labels) / np.count_nonzero(counts) / counts[labels, None]
        return goals

    def loss(self, logits: Tensors, goals: Tensors) -> Tensors:
        return -(logits.log_softmax(dim=1) * goals).sum() / len(logits)

    def objective(self, labels: Labels, balanced: bool) -> Objective:
        n_classes, cases = len(self.classes), np.arange(len(labels))
        given = 1 / self.counts(labels)[labels] if balanced else np.ones(len(labels))
        weights = (given / given.sum()).astype(np.float32)

        def evaluate(logits: Floats) -> tuple[float, Floats]:
            logs = log_softmax(logits, axis=0)
            errors = np.exp(logs)
            errors[labels, cases] -= 1
            errors *= weights
            return -(logs[labels, cases].astype(np.float64) @ weights), errors

        prior = np.log(np.maximum(np.bincount(labels, weights, n_classes), 1e-12))
        return Objective(evaluate, prior - prior.mean(), 0.25 / n_classes)

    def link(self, logits: Tensors) -> Tensors:
        return softmax(logits)

    @property
    def metrics(self) -> Mapping[str, Metric]:
        return OF_CLASSES

    @property
    def tie_breaker(self) -> Metric:
        return OF_CLASSES["log_loss"]

    def learn_rule(self, folds: Sequence[Fold], goal: Goal) -> Rule:
        """Calibration never undoes what the search optimised, since the estimate speaks of that.

        So a model tuned for its probabilities is left as it is, and one tuned for its decisions keeps them.
        """
        if goal.metric.judges == "probabilities" or goal.uncalibrated:
            return Rule()
        cases = pool(folds)
        return Rule(
            Calibration.fit(cases.probabilities, cases.labels, goal.metric.judges != "decisions", cases.origins)
        )

    def remove_offsets(self, folds: Sequence[Fold]) -> list[Fold]:
        cases = pool(folds)
        slope = Calibration.fit(cases.probabilities, cases.labels, True, cases.origins).slope
        calibrations = (Calibration.fit_intercepts(fold.probabilities, fold.labels, slope) for fold in folds)
        return [
            replace(fold, probabilities=calibration(fold.probabilities))
            for fold, calibration in zip(folds, calibrations, strict=True)
        ]

    def doubts(self, fold: Fold) -> Floats:
        """The probability of all other classes."""
        return 1 - fold.probabilities[np.arange(len(fold.rows)), fold.labels]

    def errors(self, fold: Fold) -> tuple[Floats, Ints]:
        confidence = fold.probabilities[np.arange(len(fold.rows)), fold.predicted]
        return np.maximum(confidence, 1e-30) * (fold.predicted != fold.labels), fold.predicted

    def mistake(self, case: Fold, output: int) -> tuple[str, str, str]:
        return self.classes[case.labels[0]], self.classes[output], f"{case.probabilities[0, output]:.3f}"

    @property
    def title(self) -> str:
        return f"{len(self.classes):,} classes"

    @property
    def loss_name(self) -> str:
        return "cross-entropy"

    def averaging(self, metric: Metric) -> str:
        return "macro average of each class against the rest" if metric.judges == "ranking" else ""

    def calibration_name(self, rule: Rule) -> str:
        return "temperature scaling" + " with an intercept for each class" * bool(rule.calibration.intercepts)

    def calibration_sentence(self, rule: Rule, metric: Metric) -> str:
        if metric.judges == "probabilities":
            return f"Probabilities were not recalibrated, since the search itself minimised {metric.title}."
        if rule.calibration == Calibration():
            return "Probabilities were not recalibrated, since that raised the cross-fitted Brier score."
        kind = self.calibration_name(rule)
        return f"Probabilities were calibrated by {kind}, fitted to the winner's validation predictions."

    def decision_sentence(self, rule: Rule, goal: Goal) -> str:
        return "The predicted class was the one with the highest probability."
